-- release: put admitted jobs on their RQ queues, as `Queue.enqueue_job` would.
-- Resent  A released job is no longer listed as admitted, so nothing happens.
--
-- A job that was cancelled, was preempted or has expired is not released, nor is its gang.
local K = require("keys")
local devices = require("bridges.rq.lua.lib.devices")
local jobs = require("bridges.rq.lua.lib.jobs")
local origins = require("bridges.rq.lua.lib.origins")
local records = require("bridges.rq.lua.lib.records")

-- A failover can undo a release, and keep what the job's worker has written since.
local WAS_RELEASED = { queued = true, started = true, scheduled = true }

-- A destination is a queue's name. The devices that it wants may follow, on a line of their own.
local function prepare(key, destination, job)
  local queue, wanted = string.match(destination, "^(.*)\n({.*})$")
  local due = { key = key, job = job, queue = queue or destination }
  due.record = jobs.record_of(key, job)
  due.was_released = WAS_RELEASED[due.record.status]
  if due.was_released and due.record.origin ~= records.HELD_ORIGIN then
    due.queue = due.record.origin
  end
  local is_unwanted = due.record.status ~= "created" or jobs.is_stopping(key) or job.preempted_at
  if is_unwanted and not due.was_released then
    jobs.check_in(key, 0)
    jobs.reconcile_now()
    return due, false
  elseif wanted then
    due.assigned, job.devices = devices.take(key, cjson.decode(wanted))
  end
  return due, not wanted or due.assigned ~= nil
end

local function run(request)
  local prepared, held_back = {}, {}
  for _, admitted in ipairs(request.admitted) do
    local key, destination = unpack(admitted)
    if redis.call("HGET", K.outbox, key) == destination then
      local due, may_go = prepare(key, destination, jobs.load(key, request.default_prefix))
      prepared[#prepared + 1] = due
      held_back[due.job.gang or key] = held_back[due.job.gang or key] or not may_go
    end
  end
  for _, due in ipairs(prepared) do
    local key, job = due.key, due.job
    if held_back[job.gang or key] then
      devices.free(job.devices)
    else
      redis.call("HDEL", K.outbox, key)
      jobs.start(key, job, due.record, due.queue, due.assigned)
      if not due.was_released then
        records.enqueue(due.record, due.queue, job.front, request.time)
      end
      origins.add(job.rq, due.queue)
    end
  end
end

return { run = run }
