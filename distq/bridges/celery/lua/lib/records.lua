-- The messages of Celery's tasks, which no script looks into.
--
--   celery:<key>   hash  message, and `next` for one that follows the present run. Of a task that
--                        has ended and may be requeued: also status, task and error
--   celery_failed  zset  key -> when it failed, for the latest so many
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")

local FAILED_KEPT, CANCELED_KEPT_SECONDS = 10000, 500

local records = {}

local function key_of(key)
  return K.celery .. ":" .. key
end

function records.get(key, field)
  return redis.call("HGET", key_of(key), field) or nil
end

function records.set(key, field, value)
  redis.call("HSET", key_of(key), field, value)
end

function records.begin(key, message)
  if redis.call("DEL", key_of(key)) == 1 then
    redis.call("ZREM", K.celery_failed, key)
  end
  records.set(key, "message", message)
end

-- Workers would discard a task that is revoked or has expired, so it cannot be requeued.
function records.close(task, outcome)
  local key = key_of(task.key)
  if not outcome or outcome == "finished" or task.leaves_no_record or task.is_revoked then
    redis.call("DEL", key)
    return
  end
  local kept =
    { spec = task.spec, prefix = task.prefix, description = task.description, work = task.work }
  local trace = task.trace or task.failure or ""
  redis.call("HSET", key, "status", outcome, "task", cjson.encode(kept), "error", trace)
  if outcome ~= "failed" then
    redis.call("EXPIRE", key, CANCELED_KEPT_SECONDS)
    return
  end
  redis.call("ZADD", K.celery_failed, util.int(call.now), task.key)
  if redis.call("ZCARD", K.celery_failed) > FAILED_KEPT then
    redis.call("DEL", key_of(redis.call("ZPOPMIN", K.celery_failed)[1]))
  end
end

-- What is kept of a task that has ended, or nil.
function records.ended(key)
  local text = records.get(key, "task")
  return text and cjson.decode(text)
end

return records
