-- tick: stand for leader and, if elected, fire the timers that are due.
-- Request candidate, term (ms), longest_sleep (ms); or nothing, to fire them unelected
-- Reply   {leading, more, sleep (ms)}
-- Resent  It fires what has fallen due since.
-- include queue/lua/timers.lua
if not may_lead() then
  return { leading = false }
end
local more = fire_timers()
return { leading = true, more = more, sleep = plan_sleep() }
