-- notify: wake the keys parked on an event, and those leased now that will park on it.
-- Request event
-- Reply   {more = keys are left, which `tick` wakes}
-- include queue/lua/events.lua
local WAKES_PER_CALL = 500
local EVENTS_KEPT = 4096

local tick = next_tick()
if redis.call("EXISTS", K.leased) == 0 then
  redis.call("DEL", K.events)
elseif redis.call("ZADD", K.events, int(tick), request.event) == 1 then
  if redis.call("ZCARD", K.events) > EVENTS_KEPT then
    set_meta("events_trimmed", tonumber(redis.call("ZPOPMIN", K.events)[2]))
  end
end
return { more = wake_waiters(request.event, tick, WAKES_PER_CALL) == WAKES_PER_CALL }
