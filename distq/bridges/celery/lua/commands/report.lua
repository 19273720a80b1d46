-- report: what a worker's child says of its task, and what an application revokes.
-- Reply  to a start: {devices, has_run}, or {is_stale} if the message is to be dropped, or
--        {is_unknown} if distq knows nothing of it. See tasks/lua/lib/feedback.lua for a settle
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local lifecycle = require("tasks.lua.lib.lifecycle")
local stored = require("tasks.lua.lib.stored")

local operations = {}

function operations.start(request, task)
  if not (task and task.spec.uid == request.uid) then
    local is_unknown = request.epoch ~= meta.fields.celery_epoch
      or (request.is_dead_lettered and not task)
    return { is_unknown = is_unknown or nil, is_stale = true }
  elseif task.state == "admitted" and task.queue then
    task.worker, task.run, task.acks_late = request.worker, request.run, request.acks_late
    lifecycle.start(task, task.queue)
  end
  return { devices = task.assigned, has_run = task.has_run, is_stale = task.run ~= request.run }
end

function operations.settle(request, task)
  return task
    and task.run == request.run
    and require("tasks.lua.lib.feedback").settle_task(task, request.cost, request.is_vetted)
end

-- Returns {is_alone = no throttle has closed}.
function operations.back_off(request, task)
  if task and task.run == request.run then
    local accounts = require("tasks.lua.lib.routes").under_throttles(task).accounts
    local feedback = require("tasks.lua.lib.feedback")
    local is_alone = not feedback.back_off(accounts, request.length, request.throttle)
    task.not_before = is_alone and call.now + request.length or 0
    stored.save(task)
    return { is_alone = is_alone }
  end
end

-- Celery's own revoke sees to a task that runs, and announces one that it finds on the broker.
function operations.revoke(request)
  for _, key in ipairs(request.keys) do
    local task = stored.load(key)
    if task and task.runner == "celery" then
      task.is_revoked = true
      stored.save(task)
      if not task.run then
        task.drop_reason = task.queue and "announced" or nil
        lifecycle.stop(task, "deleted")
      end
    end
  end
end

local function run(request)
  return operations[request.op](request, request.key and stored.load(request.key))
end

return { run = run }
