-- count_workers: the slots that Celery's live workers have on each of these queues.
-- Reply  {counts = [[slots, those in use]]}
local K = require("keys")
local queues = require("tasks.lua.lib.queues")
local workers = require("bridges.celery.lua.lib.workers")

local function run(request)
  local counts, prefixes = {}, redis.call("SMEMBERS", K.celery_prefixes)
  for i, queue in ipairs(request.queues) do
    local slots, busy = 0, 0
    for _, prefix in ipairs(prefixes) do
      for _, worker in ipairs(workers.live(prefix, queue)) do
        slots = slots + worker.slots
      end
      busy = busy + redis.call("ZCARD", queues.delivered_key(workers.account(prefix, queue)))
    end
    counts[i] = { slots, math.min(busy, slots) }
  end
  return { counts = counts }
end

return { run = run }
