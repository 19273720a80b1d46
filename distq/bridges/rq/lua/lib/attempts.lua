-- Telling the rates of a job's starts. RQ can retry a job with no callback, so this goes by its
-- record. The task's `counted` is {started_at, attempt, unstarted_at}: the last start that was
-- counted, that attempt's number, and when the job was last known not to have started again.
local call = require("redis.lua.lib.call")
local starts = require("tasks.lua.lib.starts")
local stored = require("tasks.lua.lib.stored")
local records = require("bridges.rq.lua.lib.records")

local AWAITS_RETRY = { queued = true, scheduled = true, rate_limited = true }
local MOST_AT_ONCE = 1000
local SHORTEST_INTERVAL = 0.001

local attempts = {}

local function read(record)
  local started_at, left, retried =
    records.get(record, "started_at", "retries_left", "number_of_retries")
  left = tonumber(left) or 0
  return started_at or "", (tonumber(retried) or 0) - left, left
end

-- RQ puts a retry with no interval straight on its queue, and calls no callback first if the work
-- horse was killed. With any interval the retry is scheduled, and then comes back through the gate.
local function gate_retries(task, record)
  local intervals = cjson.decode(records.get(record, "retry_intervals") or "[]")
  for n = 1, math.max(#intervals, 1) do
    intervals[n] = math.max(intervals[n] or 0, SHORTEST_INTERVAL)
  end
  redis.call("HSET", record.key, "retry_intervals", cjson.encode(intervals))
  if not task.ungated then
    records.close_gate(record)
  end
end

function attempts.begin(task, record)
  local started_at, attempt, retries_left = read(record)
  task.counted = { started_at = started_at, attempt = attempt - 1, unstarted_at = call.now }
  if retries_left > 0 and not task.spec.gang then -- A gang's member cannot be held alone.
    gate_retries(task, record)
  end
end

-- RQ dates a start by its worker's clock, which may be wrong. But in the same step the worker gives
-- its own key a lifetime of whole seconds, so the fraction that is left dates it by Redis's clock.
-- An older start comes out later by whole seconds, which errs on the side of the rate.
local function latest_start(record)
  local worker = records.get(record, "worker_name") or ""
  local left = redis.call("PTTL", records.key(record.prefix, "worker", worker))
  return call.now - (left > 0 and -left % 1000 or 0)
end

-- `has_started` is given where that is certain, even if the record is gone.
function attempts.count(task, record, has_started)
  local counted, started_at, attempt = task.counted, read(record)
  if not counted then
    return
  end
  -- RQ writes a start's date twice, and not the same one. So only the number tells attempts apart.
  attempt = attempt - (AWAITS_RETRY[record.status] and 1 or 0)
  local count = math.max(attempt - counted.attempt, task.has_reserved and 1 or 0)
  local is_recorded = started_at ~= "" and started_at ~= counted.started_at
  if count > 0 and (has_started or is_recorded) then
    local at = is_recorded and latest_start(record) or call.now
    at = at >= counted.unstarted_at and at or call.now
    starts.note(task, at, math.min(count, MOST_AT_ONCE))
    counted.started_at, counted.attempt = started_at, attempt
  end
  counted.unstarted_at = call.now
  stored.save(task)
end

return attempts
