-- The processes that wait for permits. Each has one heartbeat and one bell for all its permits.
--
--   callers         zset  caller -> until when it counts as alive, while it has permits that wait
--   caller_permits  zset  "<caller> <mark> <key>", in text order: the permits that it is to hear of
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local bell = require("queue.lua.lib.bell")

local ALIVE_FOR_MS = 3000

local callers = { WAITING = "waiting", GRANTED = "granted", STOPPING = "stopping" }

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

-- With nil, the permit has no mark.
function callers.mark(task, mark)
  if task.mark then
    redis.call("ZREM", K.caller_permits, task.caller .. " " .. task.mark .. " " .. task.key)
  end
  if mark then
    redis.call("ZADD", K.caller_permits, "0", task.caller .. " " .. mark .. " " .. task.key)
  end
  task.mark = mark
end

function callers.marked(caller, mark, most)
  return util.with_prefix(K.caller_permits, caller .. " " .. mark .. " ", most)
end

function callers.count_waiting(caller)
  local from = "(" .. caller .. " " .. callers.WAITING .. " "
  return redis.call("ZLEXCOUNT", K.caller_permits, from, from .. "\255")
end

return callers
