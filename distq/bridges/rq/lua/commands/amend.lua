-- amend: what a user's call does to jobs, other than submitting and requeuing them.
-- Reply  {done = [positions, from 0, of the operations that found something to do]}
local call = require("redis.lua.lib.call")
local log = require("store.lua.lib.log")
local jobs = require("bridges.rq.lua.lib.jobs")
local records = require("bridges.rq.lua.lib.records")

local operations = {}

-- RQ's own call has just cancelled or deleted it.
function operations.recheck(operation, record)
  local key = operation.key
  local job = jobs.load(key, record.prefix)
  if job and not jobs.is_released(key, job) and record.status ~= "created" then
    jobs.finish_as("canceled", key, job)
  elseif job then
    jobs.check_in(key, 0)
    jobs.reconcile_now()
  end
  return job
end

-- Take a held job off a distq.Queue.
function operations.take_off(operation, record)
  local key = records.distq_key(record)
  local job = key and jobs.load(key)
  local was_held = redis.call("ZREM", jobs.held_key(record.prefix, operation.queue), record.id) == 1
  if was_held and operation.delete then
    records.delete(record)
  end
  if was_held and job then
    jobs.finish_as("canceled", key, job)
  end
  return was_held
end

-- Delete one that is not due.
function operations.drop(operation, record)
  if record.status ~= operation.status or jobs.load(operation.key) then
    return false
  end
  records.withdraw(record)
  records.cancel_and_expire(record, operation.is_memory_full)
  return true
end

function operations.replace_manifest(operation, record)
  local is_same = records.get(record, "distq_manifest") == call.blob(operation.old)
  if is_same and not jobs.load(operation.key) then
    records.set(record, "distq_manifest", call.blob(operation.new))
    return true
  end
end

local function run(request)
  log.begin(request.nonce)
  return { done = records.carry_out(operations, request) }
end

return { run = run }
