-- count_workers: for each queue, in all the applications that have submitted.
-- Reply  {counts = [[registered, alive, busy]]}. A killed worker stays registered for minutes.
local meta = require("redis.lua.lib.meta")
local workers = require("bridges.rq.lua.lib.workers")

local function run(request)
  local counts = {}
  for i, queue in ipairs(request.queues) do
    local registered, alive, busy = 0, 0, 0
    for prefix in string.gmatch(meta.fields.rq_prefixes or request.prefix, "%S+") do
      for _, worker in ipairs(workers.of_queue(prefix, queue)) do
        local is_alive = worker.birth ~= "" and worker.is_connected ~= false
        registered, alive =
          registered + (worker.birth ~= "" and 1 or 0), alive + (is_alive and 1 or 0)
        busy = busy + (is_alive and worker.is_busy and 1 or 0)
      end
    end
    counts[i] = { registered, alive, busy }
  end
  return { counts = counts }
end

return { run = run }
