-- What a running job says of its cost, or of a back-off.
local call = require("redis.lua.lib.call")
local of_tasks = require("tasks.lua.lib.feedback")
local routes = require("tasks.lua.lib.routes")
local stored = require("tasks.lua.lib.stored")
local records = require("bridges.rq.lua.lib.records")

local NOTHING = {}

local feedback = {}

-- Returns {was_settled}; or, with nothing written, the partition's names to vet the cost by.
function feedback.settle_job(request, task)
  local estimate = task.spec.requests or NOTHING
  for resource in pairs(request.is_vetted and NOTHING or request.cost) do
    if not estimate[resource] then
      return require("limits.lua.lib.names").report()
    end
  end
  if not task.started_at then
    return {} -- It is under no rate.
  elseif task.is_settled then
    return { was_settled = true }
  end
  of_tasks.settle(task.rates, task.started_at, estimate, request.cost)
  task.is_settled = true
  stored.save(task)
end

-- Returns {is_held, is_alone = no throttle has closed}. The job is handed back as a share's victim
-- is. A gang's member could not be admitted again alone.
function feedback.back_off_job(request, task)
  local record, accounts = records.of(task), routes.under_throttles(task).accounts
  local is_alone = not of_tasks.back_off(accounts, request.length, request.throttle)
  local is_held = record.status == "started" and task.queue ~= nil and not task.spec.gang
  if is_held then
    local link = records.read_link(record)
    link.preempted, task.has_notes = true, true
    task.not_before = is_alone and call.now + request.length or nil
    redis.call("HSET", record.key, "distq", cjson.encode(link))
    stored.save(task)
  end
  return { is_held = is_held, is_alone = is_alone }
end

return feedback
