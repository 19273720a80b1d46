"""How this process is named to operators."""

import os
import random
import re
import socket
from functools import cache


@cache
def process_name() -> str:
    """Such as "distq-worker-7f9c/1". It has no spaces."""
    host = re.sub(r"[^\w.-]", "-", socket.gethostname(), flags=re.ASCII)[:64]
    return f"{host}/{os.getpid()}"


def new_token() -> str:
    """Unique to one lease or candidacy, and shows operators which process holds it."""
    return f"{process_name()}/{_chance.getrandbits(64):016x}"


_chance = random.Random()  # Our own, as a program may seed the shared one alike in each replica.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_chance.seed)
    os.register_at_fork(after_in_child=process_name.cache_clear)
