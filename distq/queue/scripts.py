"""The queue's scripts. Each file's header gives its request and its reply."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

from distq.scripting.script import Script

PUSH = Script("queue/lua/push.lua", effect="adds")
DELAY = Script("queue/lua/delay.lua", effect="adds")
POP = Script("queue/lua/pop.lua")
END = Script("queue/lua/end.lua")
NOTIFY = Script("queue/lua/notify.lua")
FORGET = Script("queue/lua/forget.lua")
RENEW = Script("queue/lua/renew.lua", repeatable=True)
TICK = Script("queue/lua/tick.lua", repeatable=True)
RESIGN = Script("queue/lua/resign.lua", repeatable=True)
LOOK = Script("queue/lua/look.lua", effect="reads")
AUDIT = Script("queue/lua/audit.lua", effect="reads")

INSPECT = Script("queue/lua/inspect.lua", effect="reads")
ADMINISTER = Script("queue/lua/administer.lua")
JOIN = Script("queue/lua/join.lua", effect="adds")
SET_UNIT = Script("queue/lua/set_unit.lua", effect="adds")
LOOK_AT_UNITS = Script("queue/lua/look_at_units.lua", effect="reads")


class Machine(NamedTuple):
    """The scripts that move keys whatever they stand for, and so call the state machine's hooks."""

    pop: Script
    end: Script
    tick: Script


KEYS = Machine(POP, END, TICK)
UNITS = Machine(*(script.including("queue/lua/units.lua") for script in KEYS))

# Keeps a script short, and what it unpacks far below Lua's limit of about 8,000 values.
KEYS_PER_CALL = 1000

T = TypeVar("T")


def chunks(values: Sequence[T], size: int = KEYS_PER_CALL) -> Iterator[Sequence[T]]:
    return (values[start : start + size] for start in range(0, len(values), size))
