-- find_unserved: Celery's queues that have waiting tasks and no live worker.
-- Reply  {queues = [their names]}
local K = require("keys")
local queues = require("tasks.lua.lib.queues")
local workers = require("bridges.celery.lua.lib.workers")

local function run()
  local unserved = {}
  for _, account in ipairs(redis.call("ZRANGE", K.censuses, 0, -1)) do
    local queue = string.find(account, "^Queue/celery:") and queues.named(account)
    if
      queue
      and workers.count(queue.prefix, queue.name) == 0
      and require("waiting.lua.lib.places").count_of(account) > 0
    then
      unserved[#unserved + 1] = queue.name
    end
  end
  return { queues = unserved }
end

return { run = run }
