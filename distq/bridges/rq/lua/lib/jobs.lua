-- Jobs that are due, from when they are held until they end.
--
--   jobs      hash  key -> as JSON: `JobRecord` in requests.py, and
--                     on                   the RQ queue that it was released to
--                     devices              its fields in devices.lua
--                     expires_at           when its `ttl` is over
--                     lost_at, last_sign   since when it has shown only this sign of life
--                     deleted              it is being stopped because somebody deleted it
--                     preempted_at         it is being stopped in order to be held again
--                     told_at, told_run    when its worker was told to stop which run
--                     unstoppable          its worker has not stopped it, though told to
--   outbox    hash  key -> its destination, from its admission until it is released
--   checks    zset  key -> when to compare it with RQ next
--   stopping  set   keys to cancel or stop in RQ
--   held:*    zset  for each distq.Queue, the ids of its held jobs in order of arrival
--   ended     list  "key uid ok|failed|preempted", "key repeats" or "dependents", from callbacks
--
-- Once there has been a job, the control key "Jobs" stays in the queue, since RQ may bring one back
-- at any time. Whoever pops it reconciles. A gang's jobs are its group (see objects.lua).
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")
local state = require("queue.lua.lib.state")
local allocations = require("store.lua.lib.allocations")
local log = require("store.lua.lib.log")
local objects = require("store.lua.lib.objects")
local wait_queues = require("store.lua.lib.wait_queues")
local workloads = require("store.lua.lib.workloads")
local devices = require("bridges.rq.lua.lib.devices")
local ends = require("bridges.rq.lua.lib.ends")
local records = require("bridges.rq.lua.lib.records")

local ENDS_PER_CALL, AFTER_A_CALLBACK_MS, NEAR_THE_HEAD = 250, 20, 100

local jobs = { CONTROL_KEY = "Jobs", CHECK_ONE_HELD_JOB_EVERY_MS = 25 }

-- The first release stored no prefix, so its jobs have the `default_prefix`, if one is given.
function jobs.load(key, default_prefix)
  local text = redis.call("HGET", K.jobs, key)
  local job = text and cjson.decode(text) or nil
  if job and not job.rq then
    job.rq, job.ungated, job.guessed = default_prefix, true, true
  end
  return job
end

function jobs.save(key, job)
  redis.call("HSET", K.jobs, key, cjson.encode(job))
end

function jobs.id_of(key)
  return string.match(key, "[^/]*$")
end

function jobs.record_of(key, job)
  return records.load(job.rq, jobs.id_of(key))
end

function jobs.held_key(prefix, queue)
  return records.key(K.held, prefix, queue)
end

function jobs.is_stopping(key)
  return redis.call("SISMEMBER", K.stopping, key) == 1
end

-- The first release noted no queue, so its releases show only in the ledger.
function jobs.is_released(key, job)
  return job.on ~= nil
    or (next(allocations.load(key).held) ~= nil and redis.call("HEXISTS", K.outbox, key) == 0)
end

function jobs.check_in(key, delay)
  redis.call("ZADD", K.checks, util.int(call.now + delay), key)
end

-- Only a deletion by RQ's own calls leaves no sign of itself, and a release would notice that too.
-- So held jobs are checked at a fixed pace, however many there are, and when their `ttl` is over.
-- A distq.Queue's are found by a scan instead, which spares each an entry.
function jobs.check_held(key, job, soonest)
  if job.queue and not job.expires_at then
    return redis.call("ZREM", K.checks, key)
  end
  local delay = math.max(soonest, redis.call("ZCARD", K.checks) * jobs.CHECK_ONE_HELD_JOB_EVERY_MS)
  local until_expiry = job.expires_at and math.max(job.expires_at - call.now, soonest)
  jobs.check_in(key, math.min(delay, until_expiry or delay))
end

function jobs.reconcile_now()
  state.enqueue(jobs.CONTROL_KEY, wait_queues.CONTROL_PRIORITY, entries.NEW, "jobs_changed")
end

function jobs.stop(keys)
  for _, key in ipairs(keys) do
    redis.call("SADD", K.stopping, key)
    redis.call("ZADD", K.checks, 0, key)
  end
  jobs.reconcile_now()
end

function jobs.stash_manifest(key, record)
  local manifest = redis.call("HGET", K.objects, key)
  if manifest then
    records.set(record, "distq_manifest", manifest)
  end
end

-- From now on it counts as running on this queue, and its callbacks report its end.
function jobs.start(key, job, record, queue, assigned)
  local link = records.read_link(record)
  link.uid, link.queue, link.devices, link.preempted = job.uid, job.queue, assigned, nil
  link.gate = not job.ungated and records.INTAKE or nil
  records.wrap_callbacks(record, link)
  records.write_link(record, key, link)
  jobs.stash_manifest(key, record)
  if job.queue then
    redis.call("ZREM", jobs.held_key(job.rq, job.queue), record.id)
  end
  job.on, job.guessed = queue, nil
  jobs.save(key, job)
  jobs.check_in(key, 0)
end

-- It is a victim. The link tells its `on_stopped` so.
function jobs.preempt(key, job)
  local record = jobs.record_of(key, job)
  if job.on and record.status ~= "" then
    local link = records.read_link(record)
    link.preempted = true
    records.write_link(record, key, link)
  end
  job.preempted_at, job.unstoppable = call.now, nil
  jobs.save(key, job)
  jobs.check_in(key, 0)
  jobs.reconcile_now()
end

-- It does not run. Take it back from RQ, and free what it held. The caller enqueues its key.
function jobs.hold_again(key, job)
  local record, allocation = jobs.record_of(key, job), allocations.load(key)
  if record.status ~= "created" then
    records.withdraw(record)
  end
  records.move(record, "created", job.queue or records.HELD_ORIGIN)
  if job.queue then
    local place = util.int(allocation.arrival or entries.next_sequence())
    redis.call("ZADD", jobs.held_key(job.rq, job.queue), place, record.id)
  end
  devices.free(job.devices)
  job.uid = entries.sortable(entries.next_sequence())
  job.on, job.devices, job.lost_at, job.last_sign = nil, nil, nil, nil
  job.preempted_at, job.unstoppable, job.told_at, job.told_run = nil, nil, nil, nil
  jobs.save(key, job)
  workloads.set_held(allocation, {})
  allocations.save(key, allocation)
  redis.call("HDEL", K.outbox, key)
  redis.call("HDEL", K.decisions, key)
  log.begin_anyway()
  objects.put(key, redis.call("HGET", K.objects, key))
end

function jobs.enqueue(key, job, priority, cause)
  if job.gang then
    workloads.enqueue_gang(job.gang, priority, cause)
  else
    state.enqueue(key, priority, entries.NEW, cause)
  end
end

-- A victim's run has ended. It has its place in its share's line, whatever its key's priority.
function jobs.hold_preempted(key, job)
  jobs.hold_again(key, job)
  jobs.enqueue(key, job, 0, "preempted")
  jobs.check_in(key, 0)
end

-- Leave in RQ's record what it takes to hold the job again.
local function keep_for_requeue(key, job)
  local record = jobs.record_of(key, job)
  if record.status == "" then
    return
  elseif not job.on then
    local link = records.read_link(record)
    link.queue = job.queue
    records.write_link(record, key, link)
  end
  jobs.stash_manifest(key, record)
  records.set(record, "distq_ran", job.on and records.get(record, "started_at") or "")
  if not job.ungated and not records.get(record, "rate_limit_key") then
    records.close_gate(record)
  end
end

-- Free what it held, and leave no trace of it. If it failed, so does the rest of its gang.
function jobs.finish(key, job, failed)
  if job.rq then
    keep_for_requeue(key, job)
  end
  if job.queue then
    redis.call("ZREM", jobs.held_key(job.rq, job.queue), jobs.id_of(key))
  end
  devices.free(job.devices)
  workloads.remove(key)
  redis.call("HDEL", K.jobs, key)
  redis.call("HDEL", K.outbox, key)
  redis.call("ZREM", K.checks, key)
  local was_stopped = redis.call("SREM", K.stopping, key) == 1
  if job.gang then
    objects.remove_from_group(job.gang, key)
    workloads.enqueue_gang(job.gang, 0, "member_deleted")
    -- One that was stopped for another's failure has nobody left to tell.
    local first = failed and objects.in_group(job.gang, 1)[1]
    if first and not (was_stopped and jobs.is_stopping(first)) then
      jobs.stop(objects.in_group(job.gang))
    end
  end
end

-- As `finish`, for a job that is not known to run again.
function jobs.finish_as(outcome, key, job)
  ends.note(key, job, outcome)
  jobs.finish(key, job, outcome ~= "finished")
end

-- A callback comes before RQ schedules the job's repeat, or brings its dependents to the intake.
local function expect(repeating)
  if repeating then
    redis.call("ZADD", K.checks, "XX", util.int(call.now + AFTER_A_CALLBACK_MS), repeating)
  end
  meta.set("rq_expected_at", call.now)
  jobs.reconcile_now()
end

-- A failover can lose a worker's pop and keep its report. The job would then run again, uncounted.
local function drop_from_queue(key, job)
  local id, queue = jobs.id_of(key), job.on and job.rq and records.key(job.rq, "queue", job.on)
  local is_listed = queue and redis.call("LPOS", queue, id, "MAXLEN", NEAR_THE_HEAD)
  if is_listed and jobs.record_of(key, job).status ~= "queued" then
    redis.call("LREM", queue, 1, id)
  end
end

-- Finish the jobs whose callbacks have reported their ends. Returns whether more may be left.
function jobs.finish_reported()
  local notices = redis.call("LPOP", K.ended, ENDS_PER_CALL) or {}
  for _, notice in ipairs(notices) do
    local key, uid, how = string.match(notice, "^(%S+) (%S+) (%a+)$")
    local job = key and jobs.load(key)
    if job and job.uid == uid and job.preempted_at then
      -- It may yet be killed before RQ has recorded any other end, so that is left to a check.
      if how == "preempted" and jobs.record_of(key, job).status == "created" then
        jobs.hold_preempted(key, job)
      else
        jobs.check_in(key, AFTER_A_CALLBACK_MS)
        expect()
      end
    elseif job and job.uid == uid then
      drop_from_queue(key, job)
      local failure = jobs.is_stopping(key) and "stopped" or "failed"
      jobs.finish_as(how == "ok" and "finished" or failure, key, job)
    elseif not key then
      expect(string.match(notice, "^(%S+) repeats$"))
    end
  end
  return #notices == ENDS_PER_CALL
end

return jobs
