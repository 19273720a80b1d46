-- take_in: make distq's again the jobs that only RQ has.
-- Reply  {done = [positions, from 0, of the operations that were carried out]}
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local allocations = require("store.lua.lib.allocations")
local epoch = require("store.lua.lib.epoch")
local log = require("store.lua.lib.log")
local objects = require("store.lua.lib.objects")
local workloads = require("store.lua.lib.workloads")
local abandoning = require("bridges.rq.lua.lib.abandoning")
local holding = require("bridges.rq.lua.lib.holding")
local jobs = require("bridges.rq.lua.lib.jobs")
local later = require("bridges.rq.lua.lib.later")
local records = require("bridges.rq.lua.lib.records")

local function leave_intake(record)
  local was_there = records.is_in_intake(record)
  redis.call("ZREM", records.gated_key(record.prefix), record.id)
  redis.call("LREM", records.queue_key(record, records.INTAKE), 1, record.id)
  return was_there
end

-- Its last admission may not have been seen to end yet. Returns whether it was being deleted.
local function finish_earlier(key, record)
  local earlier = jobs.load(key, record.prefix)
  if earlier then
    jobs.finish(key, earlier, record.status ~= "finished")
  end
  return earlier and earlier.deleted
end

local function has_run(record)
  return (records.get(record, "started_at") or "") ~= ""
end

local operations = {}

function operations.hold_due(operation, record)
  if not leave_intake(record) then
    return false
  elseif finish_earlier(operation.job.key, record) then
    return records.cancel(record)
  end
  -- One that had a time as well as dependencies has yet to be told of those.
  local was_deferred = redis.call("EXISTS", records.dependencies_key(record)) == 1
  if was_deferred or has_run(record) or not later.defer(record) then
    holding.hold(operation.job, record)
  end
  return true
end

function operations.refuse(operation, record, request)
  if leave_intake(record) then
    abandoning.abandon(record, record.origin, operation, request.time)
  end
end

function operations.hold_ended(operation, record)
  if record.status ~= operation.status then
    return false
  end
  finish_earlier(operation.job.key, record)
  records.withdraw(record)
  if has_run(record) or not later.defer(record) then
    holding.hold(operation.job, record)
  else
    holding.renew_ttl(record)
  end
  redis.call("HDEL", record.key, "started_at", "ended_at")
  return true
end

-- It runs although nobody released it, and is charged whether or not it fits.
function operations.count_running(operation, record)
  local key, job = operation.job.key, operation.job.record
  local started_at, ran = records.get(record, "started_at", "distq_ran")
  if record.status ~= "started" or started_at == ran or jobs.load(key) then
    return false
  elseif operation.epoch ~= epoch.current() then
    return false
  end
  local allocation = allocations.load(key)
  objects.put(key, call.blob(operation.job.manifest))
  objects.set_decision(key, call.blob(operation.decision))
  workloads.set_held(allocation, operation.charges)
  allocations.save(key, allocation)
  jobs.start(key, job, record, record.origin)
  meta.set("rq_outside", meta.number("rq_outside") + 1)
  return true
end

local function run(request)
  log.begin(request.nonce)
  jobs.finish_reported()
  return { done = records.carry_out(operations, request) }
end

return { run = run }
