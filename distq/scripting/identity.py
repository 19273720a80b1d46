"""How this process is named to operators."""

import os
import re
import secrets
import socket
from functools import cache


def process_name() -> str:
    """Such as "distq-worker-7f9c/1". It has no spaces."""
    return f"{_host()}/{os.getpid()}"


def new_token() -> str:
    """Unique to one lease or candidacy, and shows operators which process holds it."""
    return f"{process_name()}/{secrets.token_hex(8)}"


@cache
def _host() -> str:
    return re.sub(r"[^\w.-]", "-", socket.gethostname(), flags=re.ASCII)[:64]
