-- Retry or fail a job whose worker is gone, as RQ's own clean-up would.
--
--   follow_ups  list  "prefix id" of such jobs, for abandoning.py to do the rest
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local records = require("bridges.rq.lua.lib.records")

local FAILURE_TTL, FAILED, RESULTS_KEPT = 31536000, 2, 10 -- RQ's figures.

local abandoning = {}

-- RQ keeps an error's text compressed and in base 64, which no script can do.
-- "AbandonedJobError: its worker is gone."
local WORKER_IS_GONE = "eJxzTErMS8nPS03xyk9yLSrKL7JSyCwpVijPL8pOLVLILFZIB0rqAQAVPA35"
-- "It left its queue, but no worker started it."
local NEVER_STARTED = "eJzzLFHISU0rUcgsKVYoLE0tTdVRSCotUcjLVyjPL8pOLVIoLkksKklNASrQAwBgzA/O"
-- "distq no longer knows its options: submit it anew."
abandoning.NOT_OURS = "eJxLySwuKVTIy1fIyc9LTy1SyM7LLy9WyCwpVsgvKMnMzyu2UiguTcrNLAGKKSTmpZbrAQDhyhKc"

local function seconds_from_now(seconds)
  return util.int(call.server_now / 1000 + seconds)
end

local function retry(record, queue)
  local left, intervals, at_front =
    records.get(record, "retries_left", "retry_intervals", "enqueue_at_front_on_retry")
  left, intervals = tonumber(left) or 0, cjson.decode(intervals or "[]")
  if left <= 0 then
    return false
  end
  redis.call("HINCRBY", record.key, "retries_left", -1)
  local interval = intervals[math.max(#intervals - left, 0) + 1] or 0
  if interval > 0 then
    records.register(record, "scheduled", seconds_from_now(interval), queue)
  else
    records.enqueue(record, queue, at_front == "1")
  end
  return true
end

function abandoning.fail(record, queue, error)
  local ttl = tonumber((records.get(record, "failure_ttl"))) or FAILURE_TTL
  local results = records.key(record.prefix, "results", record.id)
  records.register(record, "failed", ttl < 0 and "+inf" or seconds_from_now(ttl), queue)
  redis.call("HSET", record.key, "ended_at", records.time())
  redis.call("XADD", results, "MAXLEN", RESULTS_KEPT, "*", "type", FAILED, "exc_string", error)
  for _, key in ipairs(ttl >= 0 and { record.key, results } or {}) do
    redis.call("EXPIRE", key, util.int(ttl))
  end
end

-- Returns whether the job will be retried.
function abandoning.abandon(record, queue, executions, has_started, may_retry)
  util.call_with_all("ZREM", records.key(record.prefix, "wip", queue), executions)
  redis.call("DEL", records.key(record.prefix, "executions", record.id))
  -- Or else RQ's own clean-up would fail or retry it once more.
  redis.call("LREM", records.queue_key(record, queue) .. ":intermediate", 0, record.id)
  local is_retried = may_retry and retry(record, queue)
  if not is_retried then
    abandoning.fail(record, queue, has_started and WORKER_IS_GONE or NEVER_STARTED)
  end
  local has_dependents = redis.call("EXISTS", record.key .. ":dependents") == 1
  if has_dependents or records.read_link(record).on_failure or records.get(record, "webhooks") then
    redis.call("RPUSH", K.follow_ups, record.prefix .. " " .. record.id .. " " .. queue)
    require("bridges.rq.lua.lib.chores").ask()
  end
  return is_retried
end

return abandoning
