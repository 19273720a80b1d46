-- Retry or fail a job whose worker is gone, as RQ's own clean-up would. `finding` is an `Abandon`.
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local records = require("bridges.rq.lua.lib.records")

local FAILURE_TTL, FAILED, RESULTS_KEPT = 31536000, 2, 10 -- RQ's figures.

local abandoning = {}

local function seconds_from_now(seconds)
  return util.int(call.server_now / 1000 + seconds)
end

local function retry(record, queue, time)
  local left, intervals, at_front =
    records.get(record, "retries_left", "retry_intervals", "enqueue_at_front_on_retry")
  left, intervals = tonumber(left) or 0, cjson.decode(intervals or "[]")
  if left <= 0 then
    return false
  end
  records.set(record, "retries_left", left - 1)
  local interval = intervals[math.max(#intervals - left, 0) + 1] or 0
  if interval > 0 then
    records.register(record, "scheduled", seconds_from_now(interval), queue)
  else
    records.enqueue(record, queue, at_front == "1", time)
  end
  return true
end

local function fail(record, queue, finding, time)
  local ttl = tonumber((records.get(record, "failure_ttl"))) or FAILURE_TTL
  local results = records.key(record.prefix, "results", record.id)
  records.register(record, "failed", ttl < 0 and "+inf" or seconds_from_now(ttl), queue)
  records.set(record, "ended_at", time)
  local result = { "type", FAILED, "exc_string", finding.error }
  redis.call("XADD", results, "MAXLEN", RESULTS_KEPT, "*", unpack(result))
  for _, key in ipairs(ttl >= 0 and { record.key, results } or {}) do
    redis.call("EXPIRE", key, util.int(ttl))
  end
end

local function enqueue_follow_up(prefix, queue, follow_up, time)
  local record = records.load(prefix, follow_up.id)
  for name, position in pairs(follow_up.fields) do
    records.set(record, name, call.blob(position))
  end
  records.enqueue(record, queue, true, time)
end

-- Returns whether it will be retried.
function abandoning.abandon(record, queue, finding, time)
  for _, execution in ipairs(finding.executions or {}) do
    redis.call("ZREM", records.key(record.prefix, "wip", queue), execution)
  end
  redis.call("DEL", records.key(record.prefix, "executions", record.id))
  -- Or else RQ's own clean-up would fail or retry it once more.
  redis.call("LREM", records.key(record.prefix, "queue", queue, "intermediate"), 0, record.id)
  local is_retried = finding.may_retry and retry(record, queue, time)
  if not is_retried then
    fail(record, queue, finding, time)
  end
  if finding.follow_up then
    enqueue_follow_up(record.prefix, queue, finding.follow_up, time)
  end
  return is_retried
end

return abandoning
