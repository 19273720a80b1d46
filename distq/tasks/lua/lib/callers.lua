-- The processes that wait to hear of their tasks: those that take permits, and Celery's workers.
-- Each has one heartbeat and one bell.
--
--   callers  zset  caller -> until when it counts as alive
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local bell = require("queue.lua.lib.bell")

local ALIVE_FOR_MS = 3000

local callers = {}

call.on_start(function()
  callers.present = nil -- The one whose call this is, if its reply will have its news.
end)

function callers.beat(caller)
  if redis.call("ZADD", K.callers, util.int(call.now + ALIVE_FOR_MS), caller) == 1 then
    redis.call("ZREMRANGEBYSCORE", K.callers, "-inf", util.int(call.now))
  end
end

function callers.is_alive(caller)
  return (tonumber(redis.call("ZSCORE", K.callers, caller)) or 0) > call.now
end

function callers.forget(caller)
  redis.call("ZREM", K.callers, caller)
end

-- The live caller that was heard last, if any.
function callers.latest()
  local found = redis.call("ZRANGE", K.callers, -1, -1, "WITHSCORES")
  return found[1] and tonumber(found[2]) > call.now and found[1] or nil
end

function callers.ring(caller)
  if caller ~= callers.present then
    bell.ring(caller)
  end
end

return callers
