-- The permits that each caller is to hear of.
--
--   caller_permits  zset  "<caller> <mark> <key>", in text order
local K = require("keys")
local util = require("redis.lua.lib.util")

local marks = { WAITING = "waiting", GRANTED = "granted", STOPPING = "stopping" }

-- With nil, the permit has no mark.
function marks.set(task, mark)
  if task.mark then
    redis.call("ZREM", K.caller_permits, task.caller .. " " .. task.mark .. " " .. task.key)
  end
  if mark then
    redis.call("ZADD", K.caller_permits, "0", task.caller .. " " .. mark .. " " .. task.key)
  end
  task.mark = mark
end

function marks.of(caller, mark, most)
  return util.with_prefix(K.caller_permits, caller .. " " .. mark .. " ", most)
end

function marks.count_waiting(caller)
  local from = "(" .. caller .. " " .. marks.WAITING .. " "
  return redis.call("ZLEXCOUNT", K.caller_permits, from, from .. "\255")
end

return marks
