"""How this process is named to operators."""

import os
import re
import socket
from functools import cache


def process_name() -> str:
    """Such as "distq-worker-7f9c/1". It has no spaces."""
    return f"{_host()}/{os.getpid()}"


@cache
def _host() -> str:
    return re.sub(r"[^\w.-]", "-", socket.gethostname(), flags=re.ASCII)[:64]
