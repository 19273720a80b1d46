-- The beginning and the end of one of a Celery task's attempts. A retry is a new message with the
-- same id, and takes over the task when the present run has ended. `new` is a NewTask: see
-- requests.py.
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local leases = require("tasks.lua.lib.leases")
local lifecycle = require("tasks.lua.lib.lifecycle")
local errands = require("bridges.celery.lua.lib.errands")
local records = require("bridges.celery.lua.lib.records")

local attempts = {}

function attempts.task_of(key, new)
  return {
    key = key,
    spec = new.spec,
    runner = "celery",
    prefix = new.prefix,
    description = new.description,
    work = new.work,
    expires_at = new.expires_at,
    due_by = new.due_by,
  }
end

function attempts.watch_expiry(task)
  if task.expires_at then
    leases.set(task.key, math.max(task.expires_at - call.now, 0))
  end
end

local function hold_from(task, at, in_turn)
  if at and at > call.now then
    lifecycle.defer(task, at)
    attempts.watch_expiry(task)
  else
    lifecycle.hold(task, in_turn)
  end
end

function attempts.add(key, new, message, in_turn)
  meta.set("has_tasks", "1")
  records.begin(key, message)
  hold_from(lifecycle.new(key, attempts.task_of(key, new)), new.at, in_turn)
end

-- The task stays the same if it can, and so keeps its place under an ordered throttle.
local function go_on_with_next(task)
  local new, message = task.next, records.get(task.key, "next")
  new.at, task.not_before = math.max(new.at or 0, task.not_before or 0), nil
  if task.state ~= "running" then
    lifecycle.finish(task)
    return attempts.add(task.key, new, message)
  end
  lifecycle.defer(task)
  local fresh = lifecycle.new(task.key, attempts.task_of(task.key, new))
  for _, field in ipairs({ "spec", "description", "expires_at", "due_by", "next", "has_run" }) do
    task[field] = fresh[field]
  end
  records.begin(task.key, message)
  hold_from(task, new.at)
end

-- The task's run is over. `outcome` is finished, failed, stopped, or again if it is to run anew.
function attempts.conclude(task, outcome, failure, trace)
  local is_again = outcome == "again"
    or task.not_before
    or (outcome == "stopped" and task.stop == "preempted")
  task.worker, task.run, task.missed_at, task.assigned = nil, nil, nil, nil
  if (task.stop == "deleted" or task.is_revoked) and (task.next or is_again) then
    errands.announce_drop(task, "revoked", records.get(task.key, "message"))
    lifecycle.finish(task, "stopped")
  elseif task.next then
    go_on_with_next(task)
  elseif is_again then
    local at = task.state == "running" and task.not_before
    task.not_before, task.has_run = nil, outcome == "again" or nil
    hold_from(task, at)
  else
    task.failure, task.trace = failure, trace
    lifecycle.finish(task, outcome)
  end
end

return attempts
