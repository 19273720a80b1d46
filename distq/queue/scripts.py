"""The queue's scripts. Each file's header gives its request and its reply."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from distq.scripting.script import Script

PUSH = Script("queue/lua/push.lua")
DELAY = Script("queue/lua/delay.lua")
POP = Script("queue/lua/pop.lua")
END = Script("queue/lua/end.lua")
NOTIFY = Script("queue/lua/notify.lua")
FORGET = Script("queue/lua/forget.lua")
RENEW = Script("queue/lua/renew.lua", repeatable=True)
TICK = Script("queue/lua/tick.lua", repeatable=True)
RESIGN = Script("queue/lua/resign.lua", repeatable=True)
LOOK = Script("queue/lua/look.lua", repeatable=True)
AUDIT = Script("queue/lua/audit.lua", repeatable=True)

# Keeps a script short, and what it unpacks far below Lua's limit of about 8,000 values.
KEYS_PER_CALL = 1000

T = TypeVar("T")


def chunks(values: Sequence[T], size: int = KEYS_PER_CALL) -> Iterator[Sequence[T]]:
    return (values[start : start + size] for start in range(0, len(values), size))
