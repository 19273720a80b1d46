-- How a caller runs its own task: see tasks/lua/lib/runners.lua.
--
-- A permit that has had to wait is *granted*, and its caller's bell is rung. The caller then claims
-- it, which starts it. So a caller that has died or frozen meanwhile keeps the room only briefly.
-- A task here also has these fields:
--
--   lease, ends_at  for how long it may run without a renewal, and until when it has its room
--   mark            see marks.lua
--   assigned        its devices, by resource
--
--   deleted:<key>  string  there for a minute after an operator has deleted a permit that waited
local K = require("keys")
local call = require("redis.lua.lib.call")
local leases = require("tasks.lua.lib.leases")
local lifecycle = require("tasks.lua.lib.lifecycle")
local stored = require("tasks.lua.lib.stored")
local callers = require("tasks.lua.lib.callers")
local marks = require("permits.lua.lib.marks")

local CLAIMED_WITHIN_MS, WAITER_CHECKED_EVERY_MS, DELETION_KEPT_MS = 2000, 10000, "60000"

local runner = {}

local function nothing() end

runner.prepare, runner.fire, runner.requeue, runner.amend = nothing, nothing, nothing, nothing

function runner.survey()
  return math.huge
end

local function loans()
  return require("tasks.lua.lib.loans")
end

function runner.wait(task)
  marks.set(task, marks.WAITING)
  leases.set(task.key, WAITER_CHECKED_EVERY_MS)
  stored.save(task)
end

function runner.is_ready(task)
  return callers.is_alive(task.caller) and not (task.within and loans().is_void(task))
end

function runner.deliver(task, _, devices)
  task.assigned, task.ends_at = devices, call.now + CLAIMED_WITHIN_MS
  marks.set(task, marks.GRANTED)
  callers.ring(task.caller)
  return CLAIMED_WITHIN_MS
end

function runner.may_recall(task)
  return task.state == "admitted"
end

runner.recall = runner.may_recall

function runner.renew(task)
  if task.usage then
    require("tasks.lua.lib.usage").catch_up(task)
  end
  task.ends_at = call.now + task.lease
  leases.set(task.key, task.lease)
  stored.save(task)
end

function runner.cancel(task)
  redis.call("SET", K.deleted .. ":" .. task.key, "1", "PX", DELETION_KEPT_MS)
end

function runner.was_deleted(key)
  return redis.call("EXISTS", K.deleted .. ":" .. key) == 1
end

function runner.check(task)
  if not task.queue then
    if not callers.is_alive(task.caller) then
      lifecycle.finish(task)
    elseif task.state == "held" and task.within and loans().is_void(task) then
      lifecycle.reconsider(task)
    elseif task.state == "held" then
      leases.set(task.key, WAITER_CHECKED_EVERY_MS)
    end
  elseif call.now < task.ends_at then
    leases.set(task.key, task.ends_at - call.now)
    if task.stop and not task.mark then
      marks.set(task, marks.STOPPING)
      callers.ring(task.caller)
    end
  else
    if task.state == "admitted" then
      callers.forget(task.caller) -- Or each of its permits would hold up the line in turn.
    end
    lifecycle.finish(task, task.state ~= "admitted" and "stopped" or nil)
  end
end

function runner.finish(task)
  marks.set(task, nil)
  if task.within then
    loans().give_back(task)
  end
end

return runner
