-- What a running job says of its cost, or of a back-off.
local call = require("redis.lua.lib.call")
local of_tasks = require("tasks.lua.lib.feedback")
local routes = require("tasks.lua.lib.routes")
local stored = require("tasks.lua.lib.stored")
local records = require("bridges.rq.lua.lib.records")

local feedback = {}

function feedback.settle_job(request, task)
  return of_tasks.settle_task(task, request.cost, request.is_vetted)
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
