-- What RQ's workers are really doing, whatever a job's record says.
--
-- RQ dates things by its workers' clocks, which may be wrong. So no such date is compared with any
-- other clock: a heartbeat holds for as long as Redis keeps its key.
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local records = require("bridges.rq.lua.lib.records")

local workers = {}
local by_key, by_queue, started, channels

call.on_start(function()
  by_key, by_queue, started, channels = {}, {}, {}, nil
end)

local split = util.memoized(function(queues)
  local names = {}
  for name in string.gmatch(queues, "[^,]+") do
    names[#names + 1] = name
  end
  return names
end)

-- A worker's birth is "" if RQ has no record of it. It listens for commands until it dies, and
-- `is_connected` is nil if Redis will not say. One that `is_live` will take another job.
function workers.named(prefix, name)
  local key = records.key(prefix, "worker", name)
  if not by_key[key] then
    local birth, heartbeat, state, current, succeeded, failed, queues, leaving, burst = unpack(
      redis.call(
        "HMGET",
        key,
        "birth",
        "last_heartbeat",
        "state",
        "current_job",
        "successful_job_count",
        "failed_job_count",
        "queues",
        "shutdown_requested_date",
        "distq_burst"
      )
    )
    local listeners = redis.pcall("PUBSUB", "NUMSUB", records.key(prefix, "pubsub", name))[2]
    by_key[key] = {
      key = key,
      name = name,
      birth = birth or "",
      heartbeat = heartbeat or "",
      is_busy = state == "busy",
      current = current ~= "" and current,
      job_count = (succeeded or 0) + (failed or 0),
      is_connected = listeners and listeners > 0,
      is_live = birth and not leaving and listeners ~= 0,
      is_burst = burst,
      queues = split(queues or ""),
    }
  end
  return by_key[key]
end

function workers.of_queue(prefix, queue)
  local key = records.key(prefix, "workers", queue)
  if not by_queue[key] then
    by_queue[key] = {}
    for i, member in ipairs(redis.call("SMEMBERS", key)) do
      by_queue[key][i] = workers.named(prefix, string.sub(member, #prefix + #":worker:" + 1))
    end
  end
  return by_queue[key]
end

-- Those of the queue, and any that Redis has forgotten, whose queues are unknown. RQ's workers do
-- not register again after a loss of data, but they still listen. This reads all of the server's
-- channels, so it is only for a job that has left no other trace.
function workers.that_may_serve(prefix, queue)
  local found, start = {}, records.key(prefix, "pubsub", "")
  for i, worker in ipairs(workers.of_queue(prefix, queue)) do
    found[i] = worker
  end
  channels = channels or redis.pcall("PUBSUB", "CHANNELS", "*:pubsub:*")
  for _, channel in ipairs(channels) do
    local worker = string.sub(channel, 1, #start) == start
      and workers.named(prefix, string.sub(channel, #start + 1))
    found[#found + 1] = worker and worker.birth == "" and worker or nil
  end
  return found
end

-- An older RQ names a worker's job, and a newer one lists its executions.
local function job_ids(worker)
  if not worker.ids then
    worker.ids = worker.current and { [worker.current] = true } or {}
    for _, execution in ipairs(redis.call("SMEMBERS", worker.key .. ":executions")) do
      worker.ids[string.match(execution, "^[^:]*")] = true
    end
  end
  return worker.ids
end

-- The job's entries in its queue's registry of started jobs, and whether any has a heartbeat.
function workers.executions(record, queue)
  local registry = records.key(record.prefix, "wip", queue)
  if not started[registry] then
    started[registry] = {}
    for _, name in ipairs(redis.call("ZRANGE", registry, 0, -1)) do
      local id = string.match(name, "^[^:]*")
      started[registry][id] = { name, unpack(started[registry][id] or {}) }
    end
  end
  local names, is_alive = started[registry][record.id] or {}, false
  for _, name in ipairs(names) do
    is_alive = is_alive or redis.call("EXISTS", records.key(record.prefix, "execution", name)) == 1
  end
  return names, is_alive
end

-- For a job that is not in that registry: the workers that may have it, or nil if it does not run.
-- Cancelling or deleting a job takes it out of the registry, but does not stop it.
--
-- Deleting a job also erases its execution, which leaves its worker busy with nothing. Any worker
-- is like that for a moment after each job, so `suspects` may name those that were at an earlier
-- look, each with its count of jobs.
function workers.running(record, queue, suspects)
  local having, unexplained = {}, {}
  local candidates = record.status == "" and workers.that_may_serve or workers.of_queue
  for _, worker in ipairs(candidates(record.prefix, queue)) do
    if worker.is_busy and job_ids(worker)[record.id] then
      having[#having + 1] = worker
    elseif worker.is_busy and not next(job_ids(worker)) then
      local is_suspect = not suspects or suspects[worker.name] == worker.job_count
      unexplained[#unexplained + 1] = is_suspect and worker or nil
    end
  end
  if record.status == "" and (having[1] or unexplained[1]) then
    return having[1] and having or unexplained
  end
  -- A worker whose end was lost in a failover stays busy, so only the heartbeat counts. RQ leaves a
  -- job in the registry if the canceller's clock is ahead of the worker's.
  local has_heartbeat = redis.call("EXISTS", records.key(record.prefix, "executions", record.id))
    == 1
  return (has_heartbeat or select(2, workers.executions(record, queue))) and having or nil
end

-- RQ's scheduler is a forked child, which keeps a dead worker's connection open.
function workers.may_have_a_scheduler(worker, prefix)
  for _, queue in ipairs(worker.queues) do
    if redis.call("EXISTS", records.key(prefix, "scheduler-lock", queue)) == 1 then
      return true
    end
  end
  return false
end

function workers.is_being_taken(record, queue)
  return redis.call("LPOS", records.queue_key(record, queue) .. ":intermediate", record.id) ~= false
end

-- A work horse that outlives its worker keeps that worker's connection open.
function workers.may_have_a_horse(worker, started_at)
  local is_idle = worker.birth ~= "" and not worker.is_busy
  return not is_idle and started_at ~= "" and worker.is_connected and worker.birth <= started_at
end

return workers
