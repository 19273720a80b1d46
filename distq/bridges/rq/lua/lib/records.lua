-- RQ's record of a job, and the lists and registries that name it. RQ's own calls cannot join a
-- script, so these write its keys directly. RQ needs a single server, so no script declares them.
--
-- distq adds these fields to the record:
--   distq       the link, as JSON: see hooks.py
--   distq_task  once its task has ended, what it takes to hold it again
--   distq_ran   the start of the last run that distq has seen the end of
--
-- RQ brings a job back by itself when it is due or requeued. Two things make that end in the
-- partition's *intake*, and not on a queue that workers serve. The *gate* is a rate limit that lets
-- nothing through, and leaves the job in its own queue's registries. An RQ without rate limits
-- goes by the job's origin alone, so that is then the name of a queue that nobody serves.
local K = require("keys")
local call = require("redis.lua.lib.call")
local server = require("redis.lua.lib.server")
local util = require("redis.lua.lib.util")

local REGISTRIES = { stopped = "failed", ready_to_enqueue = "ready" }
local NOT_STARTED = { created = true, queued = true, deferred = true }
local PARTITION = string.match(K.meta, "{partition:(.*)}")

local records = { HELD_ORIGIN = "distq", INTAKE = "distq." .. PARTITION }
local loaded

call.on_start(function()
  loaded = {}
end)

function records.key(prefix, ...)
  return table.concat({ prefix, ... }, ":")
end

-- A record that is missing has the status "".
function records.load(prefix, id)
  local key = prefix .. ":job:" .. id
  if not loaded[key] then
    local status, origin, repeats, gate, retries = unpack(
      redis.call("HMGET", key, "status", "origin", "repeats_left", "rate_limit_key", "retries_left")
    )
    -- An older RQ leaves a job "finished" until its next repeat.
    if status == "finished" and repeats and origin then
      status = redis.call("ZSCORE", records.key(prefix, "scheduled", origin), id) and "scheduled"
        or status
    end
    loaded[key] = {
      prefix = prefix,
      id = id,
      key = key,
      status = status or "",
      origin = origin or "",
      gate = gate,
      has_retry = retries and true,
    }
  end
  return loaded[key]
end

function records.id_in(key)
  return string.match(key, "^[^/]*/[^/]*/(.*)")
end

function records.of(task)
  return records.load(task.prefix, records.id_in(task.key))
end

function records.get(record, ...)
  return unpack(redis.call("HMGET", record.key, ...))
end

-- Further arguments are names and values of other fields to set.
function records.move(record, status, origin, ...)
  record.status, record.origin = status, origin or record.origin
  redis.call("HSET", record.key, "status", status, "origin", record.origin, ...)
end

function records.queue_key(record, queue)
  return record.prefix .. ":queue:" .. (queue or record.origin)
end

function records.registry_key(record)
  if record.status == "rate_limited" then
    return records.key(record.prefix, "rl", record.gate or records.INTAKE, "rate_limited")
  end
  return records.key(record.prefix, REGISTRIES[record.status] or record.status, record.origin)
end

function records.dependencies_key(record)
  return records.key(record.prefix, "job", "", record.id, "dependencies")
end

function records.read_link(record)
  local decodes, link = pcall(cjson.decode, records.get(record, "distq") or "{}")
  return decodes and link or {}
end

-- The key that the job has in this partition, if it is one of this partition's.
function records.task_key(record)
  local link = records.read_link(record)
  return link.partition == PARTITION and link.key or nil
end

function records.is_gated(record)
  return record.gate == records.INTAKE
end

function records.is_in_intake(record)
  return (record.status == "rate_limited" and records.is_gated(record))
    or (record.status == "queued" and record.origin == records.INTAKE)
end

-- Take the job off the list or registry that its status names. Returns whether it was there.
function records.withdraw(record)
  if record.status == "queued" then
    return require("bridges.rq.lua.lib.lists").remove(records.queue_key(record), record.id)
  end
  local is_listed = record.status ~= "" and record.status ~= "created"
  return is_listed and redis.call("ZREM", records.registry_key(record), record.id) == 1
end

-- A failover can undo a job's falling due, and keep what its worker has written since. The job is
-- then still listed as waiting, and RQ's scheduler would run it again.
function records.forget_wait(record, task)
  if task.state == "deferred" and record.status ~= "scheduled" and record.status ~= "deferred" then
    for _, status in ipairs({ "scheduled", "deferred" }) do
      for _, origin in ipairs({ record.origin, task.spec.queue or records.HELD_ORIGIN }) do
        local listed = { prefix = record.prefix, status = status, origin = origin }
        redis.call("ZREM", records.registry_key(listed), record.id)
      end
    end
  end
end

-- `score` is a time in seconds, or "+inf".
function records.register(record, status, score, origin)
  records.move(record, status, origin)
  redis.call("ZADD", records.registry_key(record), score, record.id)
end

-- The server's time as RQ writes it. The date is counted in eras of 400 years that begin in March.
function records.time()
  local seconds, floor = tonumber(call.server_time[1]), math.floor
  local days = floor(seconds / 86400) + 719468
  local of_era = days % 146097
  local year =
    floor((of_era - floor(of_era / 1460) + floor(of_era / 36524) - floor(of_era / 146096)) / 365)
  local of_year = of_era - (365 * year + floor(year / 4) - floor(year / 100))
  local month = floor((5 * of_year + 2) / 153)
  return string.format(
    "%04d-%02d-%02dT%02d:%02d:%02d.%06dZ",
    year + 400 * floor(days / 146097) + (month >= 10 and 1 or 0),
    (month + 2) % 12 + 1,
    of_year - floor((153 * month + 2) / 5) + 1,
    floor(seconds / 3600) % 24,
    floor(seconds / 60) % 60,
    seconds % 60,
    tonumber(call.server_time[2])
  )
end

function records.close_gate(record)
  redis.call("HSET", record.key, "rate_limit_key", records.INTAKE, "rate_limit_concurrency", "-1")
  record.gate = records.INTAKE
end

-- Returns the queue's length.
function records.enqueue(record, queue, at_front)
  local list = records.queue_key(record, queue)
  local length = redis.call(at_front and "LPUSH" or "RPUSH", list, record.id)
  records.move(record, "queued", queue, "enqueued_at", record.enqueued_at or records.time())
  if at_front then
    require("bridges.rq.lua.lib.lists").forget(list)
  end
  return length
end

-- The job's `ttl` starts anew. Returns it in ms, if it has one. A server that evicts would drop
-- a record that expires, so there the task has `expires_at` in place of that.
function records.renew_ttl(record, task)
  local ttl = tonumber((records.get(record, "ttl"))) or 0
  task.expires_at = ttl > 0 and server.evicts() and call.now + 1000 * ttl or nil
  if ttl <= 0 or task.expires_at then
    redis.call("PERSIST", record.key)
  else
    redis.call("EXPIRE", record.key, util.int(ttl))
    redis.call("EXPIRE", records.dependencies_key(record), util.int(ttl))
  end
  return ttl > 0 and 1000 * ttl or nil
end

-- Returns the record, which is gone if the task's time is over and it has not started.
function records.unless_expired(task)
  local record = records.of(task)
  if task.expires_at and call.now >= task.expires_at and NOT_STARTED[record.status] then
    -- A job that has left its queue is a worker's.
    local is_retry = record.status == "queued" and (records.get(record, "started_at") or "") ~= ""
    if not is_retry and (records.withdraw(record) or record.status ~= "queued") then
      records.delete(record)
    end
  end
  return record
end

function records.delete(record)
  local results = records.key(record.prefix, "results", record.id)
  redis.call(
    "UNLINK",
    record.key,
    record.key .. ":dependents",
    records.dependencies_key(record),
    results
  )
  record.status = ""
end

return records
