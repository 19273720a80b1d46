-- RQ's record of a job, and the lists and registries that name it. RQ's own calls cannot join a
-- script, so these write its keys directly. RQ needs a single server, so no script declares them.
--
-- distq adds these fields to the record:
--   distq            the link, as JSON: see hooks.py. A held job gets it only if it needs it
--   distq_namespace  its namespace, unless that is "default"
--   distq_manifest   its manifest, by which it can be held again
--   distq_ran        the start of the last run that distq has seen the end of
--
-- RQ brings a job back by itself when it is due or requeued. Two things make that end in the
-- partition's *intake*, and not on a queue that workers serve. The *gate* is a rate limit that lets
-- nothing through, and leaves the job in its own queue's registries. An RQ without rate limits
-- goes by the job's origin alone, so that is then the name of a queue that nobody serves.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")

local HOOKS = "distq.bridges.rq.hooks."
local CALLBACKS = {
  on_success = "success_callback_name",
  on_failure = "failure_callback_name",
  on_stopped = "stopped_callback_name",
}
local DELETED_TTL = 500 -- As long as RQ keeps a result.
local REGISTRIES = { stopped = "failed", ready_to_enqueue = "ready" }

local PARTITION = string.match(K.meta, "{partition:(.*)}")

local records = { HELD_ORIGIN = "distq", INTAKE = "distq." .. PARTITION }

function records.key(prefix, ...)
  return table.concat({ prefix, ... }, ":")
end

function records.gated_key(prefix, gate)
  return records.key(prefix, "rl", gate or records.INTAKE, "rate_limited")
end

-- A record that is missing has the status "".
function records.load(prefix, id)
  local key = records.key(prefix, "job", id)
  local status, origin, repeats =
    unpack(redis.call("HMGET", key, "status", "origin", "repeats_left"))
  -- An older RQ leaves a job "finished" until its next repeat.
  if status == "finished" and repeats and origin then
    status = redis.call("ZSCORE", records.key(prefix, "scheduled", origin), id) and "scheduled"
      or status
  end
  return { prefix = prefix, id = id, key = key, status = status or "", origin = origin or "" }
end

-- Carry out a request's `OnRecord` operations. Returns the positions, from 0, of those that did
-- something.
function records.carry_out(operations, request)
  local done = {}
  for i, operation in ipairs(request.operations) do
    local record = records.load(operation.prefix, operation.id)
    if operations[operation.op](operation, record, request) then
      done[#done + 1] = i - 1
    end
  end
  return done
end

function records.get(record, ...)
  return unpack(redis.call("HMGET", record.key, ...))
end

function records.set(record, ...)
  redis.call("HSET", record.key, ...)
end

function records.move(record, status, origin)
  record.status, record.origin = status, origin or record.origin
  records.set(record, "status", status, "origin", record.origin)
end

function records.queue_key(record, queue)
  return records.key(record.prefix, "queue", queue or record.origin)
end

function records.registry_key(record)
  return records.key(record.prefix, REGISTRIES[record.status] or record.status, record.origin)
end

function records.dependencies_key(record)
  return records.key(record.prefix, "job", "", record.id, "dependencies")
end

-- The key that it has in this partition, if it is a job of distq's.
function records.distq_key(record)
  local link, namespace = records.get(record, "distq", "distq_namespace")
  link = link and cjson.decode(link)
  if link then
    return link.ended == K.ended and link.key
  end
  return "Job/" .. (namespace or "default") .. "/" .. record.id
end

function records.read_link(record)
  return cjson.decode(records.get(record, "distq") or "{}")
end

function records.write_link(record, key, link)
  link.key, link.ended, link.marker = key, K.ended, K.marker
  records.set(record, "distq", cjson.encode(link))
end

-- Put distq's callbacks in place of the user's, whose names go in the link.
function records.wrap_callbacks(record, link)
  for callback, field in pairs(CALLBACKS) do
    local name = records.get(record, field)
    if name ~= HOOKS .. callback then
      link[callback] = name and name ~= "" and name or nil
      records.set(record, field, HOOKS .. callback)
    end
  end
end

function records.close_gate(record)
  records.set(record, "rate_limit_key", records.INTAKE, "rate_limit_concurrency", "-1")
end

function records.open_gate(record)
  redis.call("HDEL", record.key, "rate_limit_key", "rate_limit_concurrency")
end

function records.is_gated(record)
  return records.get(record, "rate_limit_key") == records.INTAKE
end

function records.is_in_intake(record)
  return (record.status == "rate_limited" and records.is_gated(record))
    or (record.status == "queued" and record.origin == records.INTAKE)
end

-- Take it off the list or registry that its status names. Returns whether it was there.
function records.withdraw(record)
  local status = record.status
  if status == "queued" then
    return redis.call("LREM", records.queue_key(record), 1, record.id) == 1
  elseif status == "rate_limited" then
    local key = records.gated_key(record.prefix, (records.get(record, "rate_limit_key")))
    return redis.call("ZREM", key, record.id) == 1
  end
  return status ~= "" and redis.call("ZREM", records.registry_key(record), record.id) == 1
end

-- `score` is a time in seconds, or "+inf".
function records.register(record, status, score, origin)
  records.move(record, status, origin)
  redis.call("ZADD", records.registry_key(record), score, record.id)
end

function records.enqueue(record, queue, at_front, time)
  local list = records.queue_key(record, queue)
  records.move(record, "queued", queue)
  records.set(record, "enqueued_at", time)
  redis.call(at_front and "LPUSH" or "RPUSH", list, record.id)
  redis.call("SADD", records.key(record.prefix, "queues"), list)
end

function records.cancel(record)
  records.register(record, "canceled", util.int(call.server_now / 1000))
end

-- Its `on_stopped` did not know that it was preempted, so RQ has given it a failure's lifetime.
function records.forget_stop(record)
  for _, key in ipairs({ record.key, record.key .. ":dependents" }) do
    redis.call("PERSIST", key)
  end
end

function records.delete(record)
  redis.call(
    "UNLINK",
    record.key,
    record.key .. ":dependents",
    records.dependencies_key(record),
    records.key(record.prefix, "results", record.id)
  )
  record.status = ""
end

-- For a job that a user has deleted. Its record says so for a while, unless memory is short.
function records.cancel_and_expire(record, is_memory_full)
  if is_memory_full then
    records.delete(record)
  else
    records.cancel(record)
    redis.call("EXPIRE", record.key, DELETED_TTL)
  end
end

return records
