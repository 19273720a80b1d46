-- How Celery runs tasks: see tasks/lua/lib/runners.lua.
--
-- An admitted task is published, perhaps more than once. The first copy that reaches a worker's
-- child starts it, and every other is dropped there. So a message is never taken back from the
-- broker, and one that may have been lost is simply published again. A task here also has:
--
--   prefix                   names its broker
--   expires_at, due_by       see NewTask in requests.py
--   published_at, copies     when it was last published, and how often before that
--   assigned                 its devices, by resource
--   worker, run, acks_late   who has started it, and whether it runs again if that one dies
--   missed_at                since when its worker has been overdue
--   next                     the NewTask that follows this run: see attempts.lua
--   not_before               it has backed off, and is held again from then
--   is_revoked               it was revoked or has expired, and so will not start again
--   has_run                  Celery would have had the broker deliver it again
--   drop_reason, failure     what Celery is told if it never starts, and why it has failed
local call = require("redis.lua.lib.call")
local leases = require("tasks.lua.lib.leases")
local lifecycle = require("tasks.lua.lib.lifecycle")
local stored = require("tasks.lua.lib.stored")
local attempts = require("bridges.celery.lua.lib.attempts")
local errands = require("bridges.celery.lua.lib.errands")
local records = require("bridges.celery.lua.lib.records")
local workers = require("bridges.celery.lua.lib.workers")

-- A message is missed sooner while some worker has nothing to do. Each wait is twice the last.
local MISSED_MS = { if_idle = { 500, 30000 }, otherwise = { 30000, 600000 } }
-- After an outage of Redis every worker is overdue, and gets so long to be heard again.
local GRACE_MS = 3000
local LONGEST_LEASE_MS, UNSTOPPABLE_LEFT_ALONE_MS = 5000, 3600000
local UNSTOPPABLE = "its Celery worker's pool cannot stop a task"
local LOST = "Its Celery worker is gone, and the task does not have acks_late."

local runner = {}

function runner.prepare() end

runner.wait = attempts.watch_expiry

function runner.is_ready(task)
  return call.now < (task.expires_at or math.huge)
end

function runner.deliver(task, _, devices)
  task.assigned, task.published_at, task.copies = devices, call.now, 0
  errands.publish(task)
  return leases.ROUND_MS
end

function runner.may_recall(task)
  return task.state == "admitted"
end

runner.recall = runner.may_recall

function runner.cancel(task)
  if task.drop_reason ~= "announced" and not task.leaves_no_record then
    errands.announce_drop(task, task.drop_reason or "revoked", records.get(task.key, "message"))
  end
end

function runner.fire(task)
  lifecycle.hold(task, "batch")
end

runner.finish = records.close

local function check_published(task)
  local waits = MISSED_MS.otherwise
  for _, worker in ipairs(workers.live(task.prefix, task.queue)) do
    waits = worker.is_idle and worker.heard_at > task.published_at and MISSED_MS.if_idle or waits
  end
  if call.now - task.published_at >= math.min(waits[1] * 2 ^ task.copies, waits[2]) then
    task.published_at, task.copies = call.now, task.copies + 1
    stored.save(task)
    errands.publish(task)
  end
end

local function check_run(task)
  local worker = workers.load(task.worker)
  local left = worker and worker.heard_at + worker.lease - call.now or 0
  local missed_at = left <= 0 and (task.missed_at or call.now) or nil
  if missed_at ~= task.missed_at then
    task.missed_at = missed_at
    stored.save(task)
  end
  if missed_at and call.now - missed_at >= GRACE_MS then
    local is_again = task.acks_late or task.stop == "preempted"
    if is_again then
      errands.stop(task, "lost") -- In case it was only frozen.
    end
    attempts.conclude(task, is_again and "again" or "failed", LOST)
  elseif missed_at then
    leases.set(task.key, leases.ROUND_MS)
  elseif not task.stop then
    leases.set(task.key, math.min(left, LONGEST_LEASE_MS))
  elseif worker.can_stop then
    errands.stop(task, task.stop)
  elseif task.stop == "preempted" then
    lifecycle.resume(task, UNSTOPPABLE, UNSTOPPABLE_LEFT_ALONE_MS)
  end
end

function runner.check(task)
  if task.state == "running" or task.state == "stopping" then
    check_run(task)
  elseif task.queue then
    check_published(task)
  elseif not runner.is_ready(task) then
    task.drop_reason, task.is_revoked = "expired", true
    lifecycle.stop(task, "deleted")
  elseif task.state ~= "admitted" or task.place then
    runner.wait(task)
  end
end

function runner.count_workers(queue)
  return workers.count(queue.prefix, queue.name)
end

-- With no worker the queue has no slot, so that its tasks wait here and not in the broker.
function runner.workers(queue)
  local live = workers.live(queue.prefix, queue.name)
  live[1] = live[1] or { name = "", queues = { queue.name }, slots = 0, is_live = true }
  return live
end

-- No script can see the broker, where any amount of other work may be ahead.
function runner.length()
  return math.huge
end

function runner.whereabouts(_, key)
  local task = stored.load(key) or {}
  return task.state == "admitted", task.worker
end

function runner.requeue(key, at_front)
  local kept = not stored.load(key) and records.ended(key)
  if kept then
    kept.spec.atFront = at_front or nil
    attempts.add(key, kept, records.get(key, "message"), "batch")
  end
  return kept
end

function runner.amend(key, change)
  local kept = records.ended(key)
  if kept then
    change(kept.spec)
    records.set(key, "task", cjson.encode(kept))
  end
  return kept
end

function runner.survey()
  return math.huge
end

return runner
