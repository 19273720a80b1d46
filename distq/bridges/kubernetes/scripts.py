"""The bridge's scripts. Each file's header gives its request and its reply."""

from distq.queue.scripts import KEYS
from distq.scripting.script import Script

OUTBOX = KEYS._replace(pop=KEYS.pop.including("bridges/kubernetes/lua/inbox.lua"))
REMIND = Script("bridges/kubernetes/lua/remind.lua", repeatable=True)
REGISTER = Script("bridges/kubernetes/lua/register.lua", repeatable=True)
GATHER = Script("bridges/kubernetes/lua/gather.lua", effect="reads")
DOUBT = Script("bridges/kubernetes/lua/doubt.lua")
REVOKE = Script("bridges/kubernetes/lua/revoke.lua")
