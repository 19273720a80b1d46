-- How much was scheduled in the last hour, and how long it had waited.
--
--   throughput  list  "start count waited longest", in ms, for each ten seconds in which any was
local K = require("keys")
local call = require("redis.lua.lib.call")

local PERIOD_MS, KEPT_MS = 10000, 3600000

local throughput = {}

function throughput.note(more, their_wait, their_longest)
  local start = call.now - call.now % PERIOD_MS
  local last = redis.call("LINDEX", K.throughput, -1) or ""
  local last_start, count, waited, longest = string.match(last, "^(%d+) (%d+) (%d+) (%d+)$")
  if tonumber(last_start) == start then
    redis.call("RPOP", K.throughput)
  else
    count, waited, longest = 0, 0, 0
  end
  count, waited = count + more, waited + their_wait
  longest = math.max(tonumber(longest), their_longest)
  redis.call("RPUSH", K.throughput, string.format("%d %d %d %d", start, count, waited, longest))
  redis.call("LTRIM", K.throughput, string.format("%d", -KEPT_MS / PERIOD_MS), -1)
  redis.call("PEXPIRE", K.throughput, KEPT_MS)
end

return throughput
