-- sync: a worker says which runs have ended, and learns what it is to do. With a heartbeat, it also
-- says what it offers, and fires the timers while no leader does.
-- Reply  {publish = [[key, uid, queue]], epoch, stop = [{stop = a run, why}], dropped = how many,
--        sleep (ms), warnings, renewals}, and then the messages to publish and the dropped ones
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local slots = require("limits.lua.lib.slots")
local leases = require("tasks.lua.lib.leases")
local lifecycle = require("tasks.lua.lib.lifecycle")
local stored = require("tasks.lua.lib.stored")
local attempts = require("bridges.celery.lua.lib.attempts")
local errands = require("bridges.celery.lua.lib.errands")
local records = require("bridges.celery.lua.lib.records")
local workers = require("bridges.celery.lua.lib.workers")

local NOTHING = {}

local function note_end(ended)
  local task = stored.load(ended.key)
  if task and task.run == ended.run then
    leases.isolating(task, attempts.conclude, ended.outcome, ended.error, ended.trace)
  elseif task and not task.run and ended.uid and ended.uid == task.spec.uid then
    -- Celery has given the message up, and it never started.
    task.failure, task.trace = ended.error, ended.trace
    task.is_revoked = ended.outcome == "canceled"
    lifecycle.finish(task, ended.outcome)
  end
end

-- The worker has these messages, and keeps them waiting for a reason of Celery's own.
local function note_kept(keys)
  for _, key in ipairs(keys) do
    local task = stored.load(key)
    if task and task.state == "admitted" and task.queue then
      task.published_at = call.now
      stored.save(task)
    end
  end
end

local function beat(request, reply)
  local callers = require("tasks.lua.lib.callers")
  local timekeeping = require("tasks.lua.lib.timekeeping")
  local name, earlier = request.worker, workers.load(request.worker) or NOTHING
  request.heartbeat.queues = request.queues
  local has_changed = workers.beat(name, request.prefix, request.heartbeat)
  for _, queues in ipairs({ request.queues, has_changed and earlier.queues or NOTHING }) do
    for _, queue in ipairs(queues) do
      local account = workers.account(request.prefix, queue)
      if slots.census(account) then
        require("tasks.lua.lib.census").ensure(account, has_changed)
      end
    end
  end
  note_kept(request.kept or NOTHING)
  callers.beat(name)
  timekeeping.interrupt(name)
  reply.warnings = select(2, timekeeping.fire())
  reply.renewals = require("limits.lua.lib.schedules").due_renewals()
  call.run_postponed()
  if request.is_last then
    workers.forget(name)
    callers.forget(name)
    timekeeping.fill_vacancy()
  else
    reply.sleep = timekeeping.plan(name)
  end
end

local function run(request)
  local reply, serves, accounts = { publish = {}, stop = {} }, {}, {}
  for i, queue in ipairs(request.queues) do
    serves[queue], accounts[i] = true, workers.account(request.prefix, queue)
  end
  errands.volunteer(function(task)
    return task.prefix == request.prefix and serves[task.spec.queue]
  end)
  slots.note_worker(accounts)
  for _, ended in ipairs(request.ends or NOTHING) do
    note_end(ended)
  end
  if request.heartbeat then
    beat(request, reply)
  end
  call.run_postponed()
  local taken, has_more = errands.take(request.heartbeat and request.worker)
  for _, errand in ipairs(taken) do
    local task = errand.publish and stored.load(errand.publish)
    if task and task.state == "admitted" and task.queue then
      reply.publish[#reply.publish + 1] = { task.key, task.spec.uid, task.queue }
      call.attach(records.get(task.key, "message"))
    elseif errand.stop then
      reply.stop[#reply.stop + 1] = errand
    end
  end
  reply.dropped = request.takes_dropped and errands.attach_dropped(request.prefix, request.queues)
  reply.publish, reply.stop = util.or_nil(reply.publish), util.or_nil(reply.stop)
  reply.epoch, reply.sleep = meta.fields.celery_epoch, has_more and 0 or reply.sleep
  return reply
end

return { run = run }
