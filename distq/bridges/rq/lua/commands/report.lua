-- report: what RQ's workers and calls have done to jobs. Room that is freed is handed on in this
-- step.
-- Reply   for an end, {has_dependents, has_next_run}; for a retry, {is_held}; for a cost or a
-- back-off,
--         see feedback.lua; otherwise {count = how many of the jobs had a task}
-- Resent  Each finds that it has been done.
local K = require("keys")
local slots = require("limits.lua.lib.slots")
local census = require("tasks.lua.lib.census")
local history = require("tasks.lua.lib.history")
local leases = require("tasks.lua.lib.leases")
local lifecycle = require("tasks.lua.lib.lifecycle")
local queues = require("tasks.lua.lib.queues")
local stored = require("tasks.lua.lib.stored")
local records = require("bridges.rq.lua.lib.records")

local NEAR_THE_HEAD, AFTER_A_CALLBACK_MS = "100", 20

local operations = {}

-- The job's worker will now look at `request.queues`, in that order.
local function note_worker(request, task)
  local accounts = {}
  for i, name in ipairs(request.queues or { task.queue }) do
    accounts[i] = queues.account(task, name)
  end
  slots.note_worker(accounts)
  local worker = request.burst_worker and records.key(task.prefix, "worker", request.burst_worker)
  local is_news = worker
    and redis.call("EXISTS", worker) == 1
    and redis.call("HSET", worker, "distq_burst", "1") == 1
  census.ensure(queues.account(task, task.queue), is_news)
end

local function count_start(task, record)
  if task and task.rates then
    require("bridges.rq.lua.lib.attempts").count(task, record, true)
  end
end

-- The job has failed, and RQ is about to retry it. Returns whether it must be held again first.
local function report_retry(request)
  local task = stored.load(request.key)
  local record = records.load(request.prefix, records.id_in(request.key))
  local is_held = task and task.rates and not task.spec.gang and record.status ~= ""
  count_start(task, record)
  if task then
    history.note_run(task, request.ran)
    history.end_attempt(task)
    stored.save(task)
  end
  if is_held and not task.ungated then
    records.close_gate(record) -- The rate may be newer than the job's release.
  end
  return { is_held = is_held or false }
end

-- A job's callback says that its run is over.
local function report_end(request)
  local task = stored.load(request.key)
  local record = records.load(request.prefix, records.id_in(request.key))
  count_start(task, record)
  if not task then
    local started_at, ran = records.get(record, "started_at", "distq_ran")
    if started_at ~= ran and record.status ~= "" then
      redis.call("HSET", record.key, "distq_ran", started_at or "")
      require("bridges.rq.lua.lib.ended").note_outside(request.key)
    end
  elseif task.has_notes and records.read_link(record).preempted then
    -- Its work horse may yet be killed before RQ has recorded this end, so that is left to a check.
    leases.set(task.key, AFTER_A_CALLBACK_MS)
  else
    -- A failover can lose a worker's pop and keep its report. The job would then run again.
    local list = records.queue_key(record, task.queue)
    if redis.call("LPOS", list, record.id, "MAXLEN", NEAR_THE_HEAD) then
      redis.call("LREM", list, 1, record.id)
    end
    records.forget_wait(record, task)
    if record.has_retry then -- A run that the failover lost may have failed, and scheduled one.
      redis.call("ZREM", records.key(record.prefix, "scheduled", record.origin), record.id)
    end
    local was_cancelled = task.spec.gang and (record.status == "canceled" or record.status == "")
    local outcome = request.outcome == "failed" and task.stop and "stopped" or request.outcome
    task.queue, task.turn = task.queue or record.origin, nil
    task.failure = request.error
    history.note_run(task, request.ran)
    note_worker(request, task)
    lifecycle.finish(task, was_cancelled and "canceled" or outcome)
  end
  local next_run = records.key(K.next_runs, record.prefix, record.id)
  if redis.call("EXISTS", record.key .. ":dependents", next_run) == 0 then
    return {}
  end
  return {
    -- RQ leaves the dependents of a job that was cancelled while it ran, however it ends.
    has_dependents = record.status ~= "canceled",
    has_next_run = require("bridges.rq.lua.lib.next_runs").review(record) ~= nil,
  }
end

-- RQ has just changed the job, so compare its task with it now.
function operations.look(request, record)
  local checking = require("bridges.rq.lua.lib.checking")
  local task = record.status == "" and request.key and stored.load(request.key)
  if task then
    checking.check(task)
  end
  task = task or checking.look_at(record, request.has_ended_parent)
  require("bridges.rq.lua.lib.next_runs").follow(record)
  return task
end

-- Take a job that has not started off a distq.Queue.
function operations.take_off(request, record)
  local key, held = records.task_key(record), records.key(K.held, record.prefix, request.queue)
  local task = key and stored.load(key)
  local is_held = redis.call("ZREM", held, record.id) == 1
  local runner = require("bridges.rq.lua.lib.runner")
  task = task and (is_held or (task.queue == request.queue and runner.recall(task))) and task
  if task then
    lifecycle.finish(task, "canceled")
  end
  if task and request.delete then
    records.delete(record)
  end
  return task
end

local function run(request)
  if request.op == "report_end" then
    return report_end(request)
  elseif request.op == "report_retry" then
    return report_retry(request)
  elseif not request.ids then
    local task = stored.load(request.key)
    count_start(task, task and records.of(task))
    return task and require("bridges.rq.lua.lib.feedback")[request.op](request, task)
  end
  local count = 0
  for _, id in ipairs(request.ids) do
    count = count + (operations[request.op](request, records.load(request.prefix, id)) and 1 or 0)
  end
  return { count = count }
end

return { run = run }
