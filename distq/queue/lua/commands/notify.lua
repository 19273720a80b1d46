-- notify: wake the keys parked on an event, and those leased now that will park on it.
-- Reply  {more = keys are left, which `tick` wakes}
local K = require("keys")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local events = require("queue.lua.lib.events")

local WAKES_PER_CALL = 500
local EVENTS_KEPT = 4096

local function run(request)
  local sequence = meta.next_sequence()
  if redis.call("EXISTS", K.leased) == 0 then
    redis.call("DEL", K.events)
  elseif redis.call("ZADD", K.events, util.int(sequence), request.event) == 1 then
    if redis.call("ZCARD", K.events) > EVENTS_KEPT then
      meta.set("events_trimmed", tonumber(redis.call("ZPOPMIN", K.events)[2]))
    end
  end
  return { more = events.wake(request.event, sequence, WAKES_PER_CALL) == WAKES_PER_CALL }
end

return { run = run }
