-- Jobs that wait for a time or for other jobs. In RQ they are scheduled or deferred, as its own
-- are.
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local lifecycle = require("tasks.lua.lib.lifecycle")
local origins = require("bridges.rq.lua.lib.origins")
local records = require("bridges.rq.lua.lib.records")

local LEAVE_TO_RQ_MS = 5000

local due = {}

-- Such a job stays in its own queue's registries if it has a queue, and the gate can be closed.
local function origin_of(task, record)
  local queue = task.spec.queue
    or (record.status == "scheduled" and records.is_gated(record) and record.origin)
  if task.ungated or not queue then
    return records.INTAKE
  end
  records.close_gate(record)
  return queue
end

local function register(task, record, status, score)
  local origin = origin_of(task, record)
  records.withdraw(record)
  records.register(record, status, score, origin)
  origins.add(record.prefix, origin)
end

function due.schedule(task, at)
  register(task, records.of(task), "scheduled", util.int(at / 1000))
  task.run = nil
  if task.sequence and records.get(records.of(task), "repeats_left") then
    require("tasks.lua.lib.sequences").leave(task) -- Or it could hold up the others for ever.
  end
  lifecycle.defer(task, at)
end

-- RQ's scheduler enqueues a job without a second look, so distq must not move one beside it.
function due.has_scheduler(record)
  return redis.call("EXISTS", records.key(record.prefix, "scheduler-lock", record.origin)) == 1
end

-- The ids of the jobs that this one depends on, and whether any is not met. By RQ's rules, one
-- whose record is gone is.
function due.dependencies(record)
  local ids, may_fail = records.get(record, "dependency_ids", "allow_dependency_failures")
  local is_waiting = false
  ids = cjson.decode(ids or "[]")
  for _, id in ipairs(ids) do
    local status = records.load(record.prefix, id).status
    local is_met = status == "" or status == "finished" or (status == "failed" and may_fail == "1")
    is_waiting = is_waiting or not is_met
  end
  return ids, is_waiting
end

-- Returns whether the job has to wait for others.
function due.defer(task)
  local record = records.of(task)
  local ids, is_waiting = due.dependencies(record)
  if is_waiting then
    for _, id in ipairs(ids) do
      redis.call("SADD", records.key(record.prefix, "job", id, "dependents"), record.id)
      redis.call("SADD", records.dependencies_key(record), id)
    end
    -- An older RQ fails a deferred job whose score has passed.
    local is_gated = task.spec.queue and not task.ungated
    register(task, record, "deferred", is_gated and util.int(call.server_now / 1000) or "+inf")
    records.renew_ttl(record, task)
    lifecycle.defer(task)
    if task.expires_at then
      require("tasks.lua.lib.leases").set(task.key, task.expires_at - call.now + 100)
    end
  end
  return is_waiting
end

-- The job's time has come, or RQ has brought it back. One that had a time as well as dependencies
-- has yet to wait for those.
function due.hold(task)
  local record = records.of(task)
  local started_at, first, retries_first =
    records.get(record, "started_at", "enqueue_at_front", "enqueue_at_front_on_retry")
  local has_run = (started_at or "") ~= ""
  task.spec.atFront = task.spec.atFront or first == "1" or (has_run and retries_first == "1") or nil
  local was_deferred = redis.call("EXISTS", records.dependencies_key(record)) == 1
  if has_run or was_deferred or not due.defer(task) then
    lifecycle.hold(task, "batch")
  end
end

function due.fire(task)
  local record = records.of(task)
  local at = record.status == "scheduled"
    and redis.call("ZSCORE", records.registry_key(record), record.id)
  if at and 1000 * at > call.now then
    lifecycle.defer(task, 1000 * at)
  elseif record.status == "scheduled" and (not at or due.has_scheduler(record)) then
    lifecycle.defer(task, call.now + LEAVE_TO_RQ_MS)
  elseif at then
    due.hold(task)
  else
    require("bridges.rq.lua.lib.checking").check(task)
  end
end

return due
