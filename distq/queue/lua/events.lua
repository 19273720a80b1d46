-- Waking the keys that wait for an event, a bounded number at a time.
--
--   waking  zset  event -> the tick when it came, while it has keys left to wake
-- include queue/lua/state.lua

-- Wake keys parked on `event` before `tick`. Returns how many, at most `limit`.
local function wake_waiters(event, tick, limit)
  local prefix = name_prefix(event)
  local members = redis.call(
    "ZRANGEBYLEX", K.waiters, "[" .. prefix, "(" .. prefix .. tick_text(tick), "LIMIT", 0, limit
  )
  cause = event
  for _, member in ipairs(members) do
    local key = string.sub(member, #prefix + TICK_WIDTH + 1)
    wake(key, load_entry(key))
  end
  if #members == limit then
    redis.call("ZADD", K.waking, int(tick), event)
  else
    redis.call("ZREM", K.waking, event)
  end
  return #members
end
