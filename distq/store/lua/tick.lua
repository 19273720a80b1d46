-- tick: the queue's tick, and also overrides that begin or end, and lines left to serve.
-- Request as for the queue's tick
-- Reply   {leading, more, sleep (ms), behind = the log has entries that nobody followed up}
-- Resent  It fires what has fallen due since.
-- include queue/lua/timers.lua
-- include store/lua/line.lua
if not may_lead() then
  return { leading = false }
end

function hooks.died(key) -- A dead key must not keep a turn or a place in line.
  local claim = load_claim(key)
  stop_waiting(key, claim)
  save_claim(key, claim)
end

local more = fire_timers()
local due = redis.call("ZRANGEBYSCORE", K.overrides, "-inf", int(now), "LIMIT", 0, TIMERS_PER_CALL)
for _, name in ipairs(due) do
  limits_changed(name)
end
close_books()
return {
  leading = true,
  more = more or #due == TIMERS_PER_CALL or (next(unserved) ~= nil and is_counted()),
  sleep = plan_sleep(K.overrides),
  behind = log_head() ~= (meta.cursor or "0-0") or not is_counted(),
}
