-- Jobs that are not due. They are RQ's alone, and take no room and no place in any wait queue.
--
--   timers  zset  "prefix id" -> when a scheduled job is due
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local origins = require("bridges.rq.lua.lib.origins")
local records = require("bridges.rq.lua.lib.records")

local TIMERS_PER_CALL = 250
local LEAVE_TO_RQ_MS = 5000

local later = {}

-- Where it waits: in its own queue's registries if the gate is closed.
local function origin_of(record)
  return records.is_gated(record) and record.origin or records.INTAKE
end

local function set_timer(record, due)
  redis.call("ZADD", K.timers, util.int(due), record.prefix .. " " .. record.id)
end

function later.schedule(record, due)
  records.register(record, "scheduled", util.int(due / 1000), origin_of(record))
  origins.add(record.prefix, record.origin)
  set_timer(record, due)
end

-- For a due job that RQ has scheduled by itself.
function later.ensure_timer(record)
  redis.call("ZADD", K.timers, "NX", util.int(call.now), record.prefix .. " " .. record.id)
end

-- RQ's scheduler enqueues a job without a second look, so distq must not move one beside it.
function later.has_scheduler(record)
  return redis.call("EXISTS", records.key(record.prefix, "scheduler-lock", record.origin)) == 1
end

-- By RQ's rules: a dependency whose record is gone is met. Returns whether it has to wait.
function later.defer(record)
  local ids, may_fail = records.get(record, "dependency_ids", "allow_dependency_failures")
  local is_waiting = false
  ids = cjson.decode(ids or "[]")
  for _, id in ipairs(ids) do
    local status = records.load(record.prefix, id).status
    local is_met = status == "" or status == "finished" or (status == "failed" and may_fail == "1")
    is_waiting = is_waiting or not is_met
  end
  for _, id in ipairs(is_waiting and ids or {}) do
    redis.call("SADD", records.key(record.prefix, "job", id, "dependents"), record.id)
    redis.call("SADD", records.dependencies_key(record), id)
  end
  if is_waiting then
    -- An older RQ fails a deferred job whose score has passed.
    local score = records.is_gated(record) and util.int(call.server_now / 1000) or "+inf"
    records.register(record, "deferred", score, origin_of(record))
    origins.add(record.prefix, record.origin)
  end
  return is_waiting
end

function later.bring_to_intake(record)
  records.withdraw(record)
  if records.is_gated(record) then
    records.move(record, "rate_limited")
    redis.call("ZADD", records.gated_key(record.prefix), call.server_now / 1000, record.id)
  else
    records.move(record, "queued", records.INTAKE)
    redis.call("RPUSH", records.queue_key(record), record.id)
  end
end

function later.fire_timers()
  local now = util.int(call.now)
  local due = redis.call("ZRANGEBYSCORE", K.timers, "-inf", now, "LIMIT", 0, TIMERS_PER_CALL)
  for _, timer in ipairs(due) do
    redis.call("ZREM", K.timers, timer)
    local record = records.load(string.match(timer, "^(%S+) (.*)"))
    local at = record.status == "scheduled"
      and (record.origin == records.INTAKE or records.is_gated(record))
      and redis.call("ZSCORE", records.registry_key(record), record.id)
    if at and 1000 * at > call.now then
      set_timer(record, 1000 * at)
    elseif at and later.has_scheduler(record) then
      set_timer(record, call.now + LEAVE_TO_RQ_MS)
    elseif at then
      later.bring_to_intake(record)
    end
  end
end

function later.next_timer()
  return tonumber(redis.call("ZRANGE", K.timers, 0, 0, "WITHSCORES")[2])
end

-- The first ids in an application's intake.
function later.intake(prefix, limit)
  local ids = redis.call("LRANGE", records.key(prefix, "queue", records.INTAKE), 0, limit - 1)
  for _, id in ipairs(redis.call("ZRANGE", records.gated_key(prefix), 0, limit - 1)) do
    ids[#ids + 1] = id
  end
  return ids
end

return later
