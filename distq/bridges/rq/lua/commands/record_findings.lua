-- record_findings: act on a comparison with RQ, fire the timers, and take the next survey.
-- Reply  the fields of `Recorded` in requests.py
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local allocations = require("store.lua.lib.allocations")
local evictions = require("store.lua.lib.evictions")
local log = require("store.lua.lib.log")
local objects = require("store.lua.lib.objects")
local abandoning = require("bridges.rq.lua.lib.abandoning")
local jobs = require("bridges.rq.lua.lib.jobs")
local later = require("bridges.rq.lua.lib.later")
local origins = require("bridges.rq.lua.lib.origins")
local records = require("bridges.rq.lua.lib.records")
local survey = require("bridges.rq.lua.lib.survey")

local ROUND_MS, HELD_CHECK_MS, SHORTEST_PAUSE_MS = 500, 5000, 2
local PREEMPTED_CHECK_MS = 50
local TELL_AGAIN_MS = 90000 -- RQ gives a callback 60 s, unless it is told otherwise.

local operations = {}

function operations.end_job(finding, job, record)
  if job.on and (record.status == "" or record.status == "canceled") then
    redis.call("LREM", records.queue_key(record, job.on), 1, record.id)
  end
  local failure = (record.status == "failed" or record.status == "stopped") and record.status
  jobs.finish_as(finding.failed and (failure or "canceled") or "finished", finding.key, job)
end

function operations.keep_held(finding, job)
  -- It may have been admitted, or told to stop, since the bridge looked.
  if not next(allocations.load(finding.key).held) and not jobs.is_stopping(finding.key) then
    jobs.check_held(finding.key, job, HELD_CHECK_MS)
  end
end

-- Somebody has saved a copy from before its release.
local function restore(key, job, record)
  local is_queued = redis.call("LPOS", records.queue_key(record, job.on), record.id)
  if is_queued or record.status == "started" then
    local link = records.read_link(record)
    records.move(record, is_queued and "queued" or "started", job.on)
    records.wrap_callbacks(record, link)
    records.write_link(record, key, link)
  end
end

-- An RQ worker that is told to stop its job while it has no work horse kills its own process group.
-- That is so from the first order until its `on_stopped` has ended, so a run is told only once.
local function tell_to_stop(key, job, record, stop)
  local started_at = records.get(record, "started_at") or ""
  local is_same_run = job.told_at and (started_at == "" or started_at == job.told_run)
  local was_told = is_same_run and call.now - job.told_at < TELL_AGAIN_MS
  if was_told or record.status ~= stop.status or started_at ~= stop.started_at then
    return
  end
  local command = cjson.encode({ command = "stop-job", job_id = record.id })
  for _, name in ipairs(stop.workers) do
    -- An ACL may forbid it, which must not stop this script half-way.
    local heard = redis.pcall("PUBLISH", records.key(record.prefix, "pubsub", name), command)
    if type(heard) == "number" and heard > 0 then
      job.told_at, job.told_run = call.now, started_at
      jobs.save(key, job)
    end
  end
end

function operations.keep_released(finding, job, record)
  local key = finding.key
  if finding.stop then
    tell_to_stop(key, job, record, finding.stop)
  end
  if job.on and record.status ~= "" and (record.status == "created" or record.origin ~= job.on) then
    restore(key, job, record)
  end
  -- It may have been preempted since the bridge looked.
  if job.preempted_at and not job.unstoppable then
    jobs.check_in(key, PREEMPTED_CHECK_MS)
  elseif finding.after and not jobs.is_stopping(key) then
    jobs.check_in(key, finding.after)
  end
  if finding.last_sign ~= job.last_sign then
    job.last_sign, job.lost_at = finding.last_sign, finding.last_sign and call.now
    jobs.save(key, job)
  end
end

function operations.cancel(finding, job, record)
  local status = record.status
  if status == "created" and job.on then
    record.status, record.origin = "queued", job.on
  end
  if status ~= finding.status or (not records.withdraw(record) and status == "queued") then
    return -- It has changed since the bridge looked, or a worker has just taken it.
  elseif status ~= "" and job.deleted then
    records.cancel_and_expire(record, finding.is_memory_full)
  elseif status ~= "" then
    records.cancel(record)
  end
  jobs.finish_as("canceled", finding.key, job)
end

-- It waits out a retry's or a repeat's interval.
function operations.suspend(finding, job, record)
  local due = record.status == "scheduled"
    and redis.call("ZSCORE", records.registry_key(record), record.id)
  if not due or jobs.is_stopping(finding.key) then
    return
  end
  local is_imminent = 1000 * due < call.server_now + 1000
  if is_imminent and later.has_scheduler(record) and not records.is_gated(record) then
    return -- RQ's scheduler may be enqueuing it, so it keeps its room.
  end
  jobs.finish(finding.key, job, false)
  records.withdraw(record)
  later.schedule(record, 1000 * due)
end

local function is_on_queue(key, job)
  local record = jobs.record_of(key, job)
  return record.status == "queued" and redis.call("LPOS", records.queue_key(record), record.id)
end

-- Take it back from its queue, to be placed anew. A gang goes back whole, or not at all.
function operations.recall(finding, job, record, request)
  local together = {}
  for _, key in ipairs(job.gang and objects.in_group(job.gang) or { finding.key }) do
    local member = jobs.load(key, request.default_prefix)
    if jobs.is_released(key, member) and member.on == job.on then
      if record.status ~= "queued" or not is_on_queue(key, member) then
        return
      end
      together[key] = member
    end
  end
  for key, member in pairs(together) do
    jobs.hold_again(key, member)
  end
  jobs.enqueue(finding.key, job, finding.priority, "recalled")
end

function operations.hold_preempted(finding, job, record)
  local is_taken = record.status == "queued" and not is_on_queue(finding.key, job)
  if record.status ~= finding.status or is_taken then
    jobs.check_in(finding.key, 0) -- It has changed since the bridge looked.
  else
    if record.status == "stopped" then
      records.forget_stop(record)
    end
    jobs.hold_preempted(finding.key, job)
  end
end

function operations.refuse_eviction(finding, job)
  job.unstoppable = true
  jobs.save(finding.key, job)
  evictions.refuse(finding.key, finding.why, call.now + finding.left_alone_for)
end

function operations.abandon(finding, job, record, request)
  if record.status ~= finding.status then
    return
  elseif abandoning.abandon(record, job.on or record.origin, finding, request.time) then
    job.lost_at, job.last_sign = nil, nil
    jobs.save(finding.key, job)
  else
    jobs.finish_as("failed", finding.key, job)
  end
end

-- While RQ is expected to bring dependents, it looks again soon, and then ever less often.
local function pause(has_victims)
  local check = tonumber(redis.call("ZRANGE", K.checks, 0, 0, "WITHSCORES")[2])
  local has_work = check and check <= call.now
  for _, prefix in ipairs(origins.prefixes()) do
    has_work = has_work or later.intake(prefix, 1)[1]
  end
  if has_work then
    return 1
  elseif not check and not meta.fields.rq_prefixes then
    return nil
  end
  local expected_for = math.abs(call.now - meta.number("rq_expected_at"))
  local until_timer = (later.next_timer() or math.huge) - call.now
  if has_victims then
    until_timer = math.min(until_timer, PREEMPTED_CHECK_MS)
  end
  return math.max(math.min(ROUND_MS, expected_for, until_timer), SHORTEST_PAUSE_MS)
end

local function run(request)
  log.begin(request.nonce)
  jobs.finish_reported()
  local has_victims = false
  for _, finding in ipairs(request.findings) do
    local job = jobs.load(finding.key, request.default_prefix)
    if job and job.uid == finding.uid then
      has_victims = has_victims or (job.preempted_at and not job.unstoppable)
      jobs.check_in(finding.key, ROUND_MS)
      operations[finding.op](finding, job, jobs.record_of(finding.key, job), request)
    end
  end
  later.fire_timers()
  local surveyed = survey.run()
  return { survey = surveyed, pause = pause(has_victims) }
end

return { run = run }
