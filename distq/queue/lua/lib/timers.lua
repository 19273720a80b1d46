-- The leader's election and its timers.
--
--   leader  string  the leader's id; it expires in real time, whatever clock is injected
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")
local events = require("queue.lua.lib.events")
local lapses = require("queue.lua.lib.lapses")
local state = require("queue.lua.lib.state")

local TIMERS_PER_CALL = 500

local timers = {}

-- Take or keep the lead. A call with no candidacy may fire timers regardless.
function timers.may_lead(candidacy)
  if not candidacy then
    return true
  end
  local leader = redis.call("GET", K.leader)
  if leader and leader ~= candidacy.id then
    return false
  end
  redis.call("SET", K.leader, candidacy.id, "PX", util.int(candidacy.term))
  return true
end

-- Fire what is due, earliest first. Returns whether more may be.
function timers.fire()
  local budget = TIMERS_PER_CALL
  local function due(zset)
    local keys = redis.call("ZRANGEBYSCORE", zset, "-inf", util.int(call.now), "LIMIT", 0, budget)
    budget = budget - #keys
    return ipairs(keys)
  end

  for _, key in due(K.leased) do
    lapses.lapse(key, entries.load(key))
  end
  for _, key in due(K.backoff) do
    state.make_ready(key, entries.load(key), "backoff_complete")
  end
  for _, key in due(K.parked) do
    local entry = entries.load(key)
    state.make_ready(key, entry, entry.note.timer or "unschedulable_timeout")
  end
  for _, key in due(K.delayed) do
    require("queue.lua.lib.delays").fire(key)
  end
  while budget > 0 do
    local event = redis.call("ZRANGE", K.waking, 0, 0, "WITHSCORES")
    if not event[1] then
      break
    end
    budget = budget - math.max(1, events.wake(event[1], tonumber(event[2]), budget))
  end
  return budget <= 0
end

-- How long the leader may sleep, in ms, given the queue's timers those of any further zsets,
-- and perhaps a time. A script that sets an earlier timer will wake it.
function timers.sleep(candidacy, at_latest, ...)
  if not candidacy then
    return 0
  end
  local wake_at = math.min(call.now + candidacy.longest_sleep, at_latest or math.huge)
  for _, zset in ipairs({ K.leased, K.backoff, K.parked, K.delayed, ... }) do
    local first = redis.call("ZRANGE", zset, 0, 0, "WITHSCORES")[2]
    wake_at = math.min(wake_at, tonumber(first) or wake_at)
  end
  meta.set("leader_wakes_at", wake_at)
  return math.max(wake_at - call.now, 0)
end

return timers
