"""The bridge's scripts. The first two also touch RQ's keys, outside the partition's hash tag."""

from distq.scripting.script import Script

SUBMIT = Script("bridges/rq/lua/submit.lua", effect="adds")
RELEASE = Script("bridges/rq/lua/release.lua", repeatable=True)
DUE = Script("bridges/rq/lua/due.lua", effect="reads")
CHECKED = Script("bridges/rq/lua/checked.lua")
