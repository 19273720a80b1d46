-- throughput: note, or read, how much was scheduled in the last hour and how long it had waited.
-- Reply  for a read, {now, periods = ["start count waited longest"]}
--
--   throughput  list  one such entry, in ms, for each ten seconds in which anything was scheduled
local K = require("keys")
local call = require("redis.lua.lib.call")

local PERIOD_MS, KEPT_MS = 10000, 3600000

local operations = {}

function operations.note_throughput(request)
  local start = call.now - call.now % PERIOD_MS
  local last = redis.call("LINDEX", K.throughput, -1) or ""
  local last_start, count, waited, longest = string.match(last, "^(%d+) (%d+) (%d+) (%d+)$")
  if tonumber(last_start) == start then
    redis.call("RPOP", K.throughput)
  else
    count, waited, longest = 0, 0, 0
  end
  count, waited = count + request.count, waited + request.waited
  longest = math.max(tonumber(longest), request.longest)
  redis.call("RPUSH", K.throughput, string.format("%d %d %d %d", start, count, waited, longest))
  redis.call("LTRIM", K.throughput, string.format("%d", -KEPT_MS / PERIOD_MS), -1)
  redis.call("PEXPIRE", K.throughput, KEPT_MS)
end

function operations.read_throughput()
  return { now = call.now, periods = redis.call("LRANGE", K.throughput, 0, -1) }
end

local function run(request)
  return operations[request.op](request)
end

return { run = run }
