-- The leader's election and its timers.
--
--   leader   string  the leader's id; it expires in real time, whatever clock is injected
--   delayed  zset    key -> when to add it. A timer, not a place: the key may be anywhere.
-- include queue/lua/lapses.lua
-- include queue/lua/events.lua
local TIMERS_PER_CALL = 500

-- Take or keep the lead. A call that names no candidate may fire timers regardless.
local function may_lead()
  if not request.candidate then
    return true
  end
  local leader = redis.call("GET", K.leader)
  if leader and leader ~= request.candidate then
    return false
  end
  redis.call("SET", K.leader, request.candidate, "PX", int(request.term))
  return true
end

-- Fire what is due, earliest first. Returns whether more may be.
local function fire_timers()
  local budget = TIMERS_PER_CALL
  local function due(timers, why)
    cause = why
    local keys = redis.call("ZRANGEBYSCORE", timers, "-inf", int(now), "LIMIT", 0, budget)
    budget = budget - #keys
    return ipairs(keys)
  end

  for _, key in due(K.leased, "lease_lapsed") do
    lapse(key, load_entry(key))
  end
  for _, key in due(K.backoff, "backoff_complete") do
    make_ready(key, load_entry(key))
  end
  for _, key in due(K.parked) do
    local entry = load_entry(key)
    cause = entry.note.timer or "unschedulable_timeout"
    make_ready(key, entry)
  end
  for _, key in due(K.delayed, "delay_complete") do
    redis.call("ZREM", K.delayed, key)
    enqueue(key, 0, NEW)
  end
  while budget > 0 do
    local event = redis.call("ZRANGE", K.waking, 0, 0, "WITHSCORES")
    if not event[1] then
      break
    end
    budget = budget - math.max(1, wake_waiters(event[1], tonumber(event[2]), budget))
  end
  return budget <= 0
end

-- How long the leader may sleep, in ms. Scripts that set an earlier timer will ring its bell.
local function plan_sleep(...)
  if not request.candidate then
    return 0
  end
  local wake_at = now + request.longest_sleep
  for _, timers in ipairs({ K.leased, K.backoff, K.parked, K.delayed, ... }) do
    local first = redis.call("ZRANGE", timers, 0, 0, "WITHSCORES")[2]
    wake_at = math.min(wake_at, tonumber(first) or wake_at)
  end
  set_meta("leader_wakes_at", wake_at)
  return math.max(wake_at - now, 0)
end
