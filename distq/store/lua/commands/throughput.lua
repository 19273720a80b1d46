-- throughput: note, or read, how much was scheduled in the last hour and how long it had waited.
-- Reply  for a read, {now, periods}
local K = require("keys")
local call = require("redis.lua.lib.call")
local throughput = require("store.lua.lib.throughput")

local function run(request)
  if request.op == "note_throughput" then
    return throughput.note(request.count, request.waited, request.longest)
  end
  return { now = call.now, periods = redis.call("LRANGE", K.throughput, 0, -1) }
end

return { run = run }
