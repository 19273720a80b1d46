-- Compare a task with RQ, for all that no callback reports. Its room goes with its run, which may
-- outlast anything that RQ's record says.
--
-- A task's `run` is {sign, sign_at}: its last sign of life, and when by Redis's clock that first
-- came; {told_at, told_run}: when its worker was told to stop which run; {heartbeat,
-- heartbeat_at, is_probed}: see `probe_if_silent`; `missed_at`: see `is_gone`; and `suspects`: see
-- workers.lua.
--
--   probes  set  the addresses of workers' connections, for bridge.py to close
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local server = require("redis.lua.lib.server")
local util = require("redis.lua.lib.util")
local leases = require("tasks.lua.lib.leases")
local lifecycle = require("tasks.lua.lib.lifecycle")
local states = require("tasks.lua.lib.states")
local stored = require("tasks.lua.lib.stored")
local records = require("bridges.rq.lua.lib.records")
local runner = require("bridges.rq.lua.lib.runner")
local workers = require("bridges.rq.lua.lib.workers")

local OFF_ITS_QUEUE_FOR_MS = 90000 -- As long as RQ gives a silent worker.
-- Two heartbeats, for a worker that has only lost that connection.
local DISCONNECTED_FOR_MS = 60000
local VACATES_AFTER_MS = 5000 -- RQ's listener connects again after 2 s.
local SILENT_FOR_MS = 35000 -- A forking worker sends a heartbeat every 30 s.
local TELL_AGAIN_MS = 90000 -- RQ gives a callback 60 s, unless it is told otherwise.
local STOPS_WITHIN_MS, UNSTOPPABLE_LEFT_ALONE_MS, SOON_MS = 5000, 3600000, 50
local QUEUE_SEARCHED = runner.QUEUE_SEARCHED
local UNSTOPPABLE = "its RQ worker does not stop it, as a SimpleWorker cannot"
local OUTCOMES = { finished = "finished", failed = "failed", stopped = "stopped" }

local checking = {}

-- For how long the task has shown no other sign of life than this.
local function showing(task, sign)
  if task.run.sign ~= sign then
    task.run.sign, task.run.sign_at = sign, call.now
    stored.save(task)
  end
  return call.now - task.run.sign_at
end

local function finish(task, record)
  if task.queue and (record.status == "" or record.status == "canceled") and record.is_listed then
    require("bridges.rq.lua.lib.lists").remove(records.queue_key(record, task.queue), record.id)
  end
  lifecycle.finish(task, OUTCOMES[record.status] or "canceled")
end

-- A retry keeps its room, but not if it needs another start of a rate. A gang's member could not be
-- admitted again alone.
local function hold_if_rated(task)
  local is_held = task.rates and not (task.has_reserved or task.spec.gang) and runner.recall(task)
  if is_held then
    task.turn = nil
    lifecycle.hold(task)
  end
  return is_held
end

local function give_up(task, record, executions)
  local has_started = record.status == "started" or executions[1] ~= nil
  if record.status ~= "started" and record.status ~= "queued" and record.status ~= "created" then
    return finish(task, record)
  end
  local may_retry = has_started and (not task.stop or task.stop == "preempted")
  task.run = nil
  stored.save(task)
  if
    not require("bridges.rq.lua.lib.abandoning").abandon(
      record,
      task.queue,
      executions,
      has_started,
      may_retry
    )
  then
    task.failure = "Its RQ worker is gone."
    lifecycle.finish(task, "failed")
  elseif record.status == "queued" then
    hold_if_rated(task)
  end
end

-- An RQ worker that is told to stop its job while it has no work horse kills its own process group.
-- That is so before it forks, and from the first order until its `on_stopped` has ended.
local function tell_to_stop(task, record, candidates, started_at)
  local run, command = task.run, cjson.encode({ command = "stop-job", job_id = record.id })
  local is_same_run = run.told_at and (started_at == "" or started_at == run.told_run)
  if is_same_run and call.now - run.told_at < TELL_AGAIN_MS then
    return
  end
  if task.stop == "preempted" and record.status ~= "" then
    local link = records.read_link(record)
    link.preempted, task.has_notes = true, true
    redis.call("HSET", record.key, "distq", cjson.encode(link))
    stored.save(task)
  end
  for _, worker in pairs(candidates) do
    -- An idle worker may still list a job whose end it could not record. An ACL may forbid PUBLISH.
    local heard = (worker.is_busy or worker.birth == "")
      and redis.pcall("PUBLISH", records.key(record.prefix, "pubsub", worker.name), command)
    if type(heard) == "number" and heard > 0 then
      run.told_at, run.told_run = call.now, started_at
      stored.save(task)
    end
  end
end

-- A connection that only a dead worker's scheduler holds looks like any other. So it is closed
-- once, and a live worker makes a new one. A work horse that has outlived its worker would then be
-- taken for dead too, so that is not done if the job will soon be past its time-out anyway.
local function probe_if_silent(task, record, own, seen_for)
  local run = task.run
  if run.heartbeat ~= own.heartbeat then
    run.heartbeat, run.heartbeat_at, run.is_probed = own.heartbeat, seen_for, nil
    stored.save(task)
  elseif seen_for - run.heartbeat_at >= SILENT_FOR_MS and not run.is_probed then
    run.is_probed = true
    stored.save(task)
    local address = redis.call("HGET", own.key, "ip_address")
    local is_simple = redis.call("PTTL", own.key) > OFF_ITS_QUEUE_FOR_MS
    local has_no_end = (tonumber((records.get(record, "timeout"))) or -1) < 0
    if
      address
      and (is_simple or has_no_end)
      and workers.may_have_a_scheduler(own, record.prefix)
    then
      redis.call("SADD", K.probes, address)
      require("bridges.rq.lua.lib.chores").ask()
    end
  end
end

local function check_running(task, record, running, executions, own, started_at)
  local candidates, last_sign, may_live = { [own.name] = own }, "", not running[1]
  for _, worker in ipairs(running) do
    candidates[worker.name] = worker
    last_sign = worker.heartbeat > last_sign and worker.heartbeat or last_sign
    may_live = may_live or worker.is_connected ~= false or worker.birth == ""
  end
  if task.state == "admitted" then
    if task.has_reserved then
      require("bridges.rq.lua.lib.attempts").count(task, record, true)
    end
    task.expires_at = nil
    lifecycle.start(task, task.queue)
  elseif task.stop == "preempted" and call.now - task.stop_at >= STOPS_WITHIN_MS then
    lifecycle.resume(task, UNSTOPPABLE, UNSTOPPABLE_LEFT_ALONE_MS)
  end
  if record.status == "" and not task.run.suspects then
    task.run.suspects = {}
    for _, worker in ipairs(running) do
      task.run.suspects[worker.name] = worker.job_count
    end
    task.run.suspects = util.or_nil(task.run.suspects)
    stored.save(task)
    leases.set(task.key, SOON_MS)
  end
  -- A SimpleWorker sends no heartbeat during a job, so only its connection shows its death.
  if not may_live then
    local gone_for = showing(task, last_sign)
    lifecycle.set_vacated(task, gone_for >= VACATES_AFTER_MS)
    return gone_for >= DISCONNECTED_FOR_MS and give_up(task, record, executions)
  end
  lifecycle.set_vacated(task, false)
  -- The work horse sets the status. If somebody has overwritten that, some time has to pass.
  local seen_for = showing(task, "started " .. started_at)
  probe_if_silent(task, record, own, seen_for)
  if task.stop and (record.status == "started" or (record.status ~= "queued" and seen_for > 0)) then
    tell_to_stop(task, record, candidates, started_at)
  end
end

-- Whether a work horse runs on without its worker, which it can until its own time-out.
local function has_orphan(task, own, started_at, timeout)
  local seen_for = task.run.sign == "started " .. started_at and call.now - task.run.sign_at or 0
  local is_in_time = not timeout or timeout < 0 or seen_for < 1000 * timeout
  return is_in_time and workers.may_have_a_horse(own, started_at)
end

-- A full Redis may have evicted a live run's heartbeat. Its worker's connection then shows that it
-- lives, but that may be down for a moment, and only the work horse says which worker it is.
local function is_gone(task, record)
  if not server.evicts() then
    return true
  elseif not task.run.missed_at then
    task.run.missed_at = call.now
    stored.save(task)
  end
  local is_unstarted = record.status == "queued" or record.status == "created"
  local patience = is_unstarted and OFF_ITS_QUEUE_FOR_MS or VACATES_AFTER_MS
  return call.now - task.run.missed_at >= patience
end

-- The job waits out a retry's or a repeat's interval. A gang's member could not be admitted again
-- alone, and RQ's scheduler may be about to enqueue one that is not gated. Those keep their room.
local function check_scheduled(task, record)
  local due = require("bridges.rq.lua.lib.due")
  local at = redis.call("ZSCORE", records.registry_key(record), record.id)
  if task.stop == "preempted" then
    lifecycle.hold(task)
  elseif task.stop then
    runner.cancel(task)
    lifecycle.finish(task, "canceled")
  elseif at and not task.spec.gang then
    local is_imminent = 1000 * at < call.server_now + 1000
    if not (is_imminent and due.has_scheduler(record) and not records.is_gated(record)) then
      due.schedule(task, 1000 * at)
      -- So a retry with no interval needs no leader.
      return 1000 * at <= call.now and due.hold(task)
    end
  end
end

local function check_queued(task, record, length)
  if record.status == "created" or record.origin ~= task.queue then
    -- Somebody has saved a copy from before its admission.
    records.move(record, "queued", task.queue)
  end
  if task.stop and runner.recall(task) then
    if task.stop == "preempted" then
      return lifecycle.hold(task)
    end
    runner.cancel(task)
    return lifecycle.finish(task, "canceled")
  elseif not task.stop and hold_if_rated(task) then
    return
  elseif task.state == "running" then
    lifecycle.retry(task)
    lifecycle.set_vacated(task, false)
  end
  if not task.stop then
    leases.set(task.key, runner.lease_on_queue(task, length, 2 * leases.ROUND_MS))
  end
  if meta.fields.paused == "1" or not task.spec.queue then
    require("tasks.lua.lib.review").recall_if_due(task)
  end
end

local function check_admitted(task, record)
  local status, queue = record.status, task.queue
  local name, started_at, timeout = records.get(record, "worker_name", "started_at", "timeout")
  local own = workers.named(record.prefix, name or "")
  local executions, is_alive = workers.executions(record, queue)
  task.run, started_at, timeout = task.run or {}, started_at or "", tonumber(timeout)
  if task.rates then
    require("bridges.rq.lua.lib.attempts").count(task, record)
  end
  if task.stop == "preempted" then
    leases.set(task.key, SOON_MS)
  end
  if status == "canceled" and task.spec.gang and task.stop ~= "gang" then
    require("tasks.lua.lib.gangs").stop_others(task, true)
  end
  local lives = is_alive or (executions[1] and has_orphan(task, own, started_at, timeout))
  if task.run.missed_at and (lives or not executions[1]) then
    task.run.missed_at = nil
    stored.save(task)
  end
  if lives then
    if status == "created" or (status == "started" and record.origin ~= queue) then
      records.move(record, "started", queue)
    end
    return check_running(task, record, { own }, executions, own, started_at)
  elseif executions[1] then
    return is_gone(task, record) and give_up(task, record, executions)
  elseif records.read_link(record).preempted and (status == "stopped" or status == "created") then
    if not task.stop or task.stop == "preempted" then
      -- RQ may have given it a failure's lifetime.
      redis.call("PERSIST", record.key .. ":dependents")
      local not_before = task.not_before
      task.not_before = nil
      if not_before then
        return require("bridges.rq.lua.lib.due").schedule(task, not_before)
      end
      return lifecycle.hold(task)
    end
    runner.cancel(task)
    return finish(task, record)
  elseif status == "failed" or status == "stopped" then
    local is_orphan = own.birth == "" and has_orphan(task, own, started_at, timeout)
    return is_orphan and showing(task, "started " .. started_at) or finish(task, record)
  elseif records.is_in_intake(record) and (not task.stop or task.stop == "preempted") then
    -- RQ has brought it back before its end was seen.
    task.arrival, task.since, task.ran_from, task.earlier = nil, nil, nil, nil
    return lifecycle.hold(task)
  elseif status == "finished" or status == "rate_limited" or status == "deferred" then
    return finish(task, record)
  elseif status == "scheduled" then
    return check_scheduled(task, record)
  end
  local list = records.queue_key(record, queue)
  local length = redis.call("LLEN", list)
  record.is_listed = redis.call("LPOS", list, record.id, "MAXLEN", QUEUE_SEARCHED)
  if
    (status == "queued" or status == "created") and (record.is_listed or length > QUEUE_SEARCHED)
  then
    return check_queued(task, record, length)
  end
  local running = not record.is_listed and workers.running(record, queue, task.run.suspects)
  if running then
    if status == "" and task.spec.gang and task.run.suspects and task.stop ~= "gang" then
      require("tasks.lua.lib.gangs").stop_others(task, true)
    end
    check_running(task, record, running, {}, own, started_at)
  elseif (status == "" or status == "canceled") and not workers.is_being_taken(record, queue) then
    finish(task, record)
  elseif showing(task, status) >= OFF_ITS_QUEUE_FOR_MS then
    -- Its worker died just after taking it, or somebody took it off its queue.
    give_up(task, record, {})
  elseif showing(task, status) >= VACATES_AFTER_MS then
    lifecycle.set_vacated(task, true)
  end
end

-- A failover can undo an admission, and keep what the job's worker has written since. A plain
-- rq.Queue can also be given the job.
local function start_outside(task, record)
  runner.unlist(task)
  local has_no_queue = record.status == "started" and record.origin == records.HELD_ORIGIN
  local pool = has_no_queue and task.pool and require("tasks.lua.lib.pools").named(task.pool)
  if pool then
    records.move(record, "started", pool.queue)
  end
  lifecycle.start(task, record.origin)
  require("bridges.rq.lua.lib.ended").note_outside(task.key)
end

local function check_waiting(task, record, has_ended_parent)
  local due, status = require("bridges.rq.lua.lib.due"), record.status
  local is_due = records.is_in_intake(record) or status == "ready_to_enqueue"
  local is_held = task.state == "held" or task.state == "admitted" -- It may await a worker.
  records.forget_wait(record, task)
  if is_held and status == "created" then
    local left = task.expires_at and task.expires_at - call.now or redis.call("PTTL", record.key)
    return left >= 0 and leases.set(task.key, left + leases.ROUND_MS)
  elseif status == "started" or (status == "queued" and not is_due) then
    return start_outside(task, record)
  elseif is_held and status == "scheduled" then
    start_outside(task, record)
    return check_scheduled(task, record)
  elseif status == "" or OUTCOMES[status] or status == "canceled" then
    return finish(task, record)
  elseif is_held then
    return runner.prepare(task)
  elseif status == "scheduled" then
    local at = not task.timer and redis.call("ZSCORE", records.registry_key(record), record.id)
    return at and due.schedule(task, 1000 * at)
  elseif status == "deferred" then
    local parents, is_waiting = due.dependencies(record)
    if is_waiting or not has_ended_parent then
      return
    end
    for _, id in ipairs(parents) do
      redis.call("SREM", records.key(record.prefix, "job", id, "dependents"), record.id)
    end
  end
  due.hold(task)
end

-- With `has_ended_parent`, a job whose dependencies are met does not wait for RQ to say so.
function checking.check(task, has_ended_parent)
  local record = records.unless_expired(task)
  if states.has_room(task) and task.queue then
    check_admitted(task, record)
    task.run = util.or_nil(task.run)
  elseif task.state ~= "stopping" then
    check_waiting(task, record, has_ended_parent)
  end
end

-- Look at a job of which only the id is known. One whose task has ended may have come back.
function checking.look_at(record, has_ended_parent)
  local key = records.task_key(record)
  local task = key and stored.load(key)
  if key and not task then
    local started_at, ran = records.get(record, "started_at", "distq_ran")
    local is_back = records.is_in_intake(record) or record.status == "scheduled"
    if is_back or (record.status == "started" and started_at ~= ran) then
      task = require("bridges.rq.lua.lib.ended").revive(key, record)
    end
  end
  if task then
    leases.isolating(task, checking.check, has_ended_parent)
  end
  return task
end

return checking
