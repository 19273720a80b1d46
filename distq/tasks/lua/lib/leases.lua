-- A task's lease is for how long distq goes by what it last knew of it. Then its runner is asked.
--
--   leases    zset  key -> when its lease is over
--   warnings  list  what the leader is to log
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local bell = require("queue.lua.lib.bell")
local stored = require("tasks.lua.lib.stored")

local TOGETHER_MS, AFTER_AN_ERROR_MS, WARNINGS_KEPT = 100, 60000, "100"

local leases = { ROUND_MS = 500 }

-- Longer leases end on a grid, so that the leader wakes once for many.
function leases.set(key, length, only_sooner)
  local deadline = call.now + length
  deadline = length > 2 * TOGETHER_MS and deadline - deadline % TOGETHER_MS or deadline
  if only_sooner then
    redis.call("ZADD", K.leases, "LT", util.int(deadline), key)
  else
    redis.call("ZADD", K.leases, util.int(deadline), key)
  end
  bell.ring_by(deadline)
end

function leases.clear(key)
  redis.call("ZREM", K.leases, key)
end

function leases.warn(text)
  redis.call("RPUSH", K.warnings, text)
  redis.call("LTRIM", K.warnings, "-" .. WARNINGS_KEPT, "-1")
  bell.ring_by(call.now)
end

-- Run one task's step inside a script that serves many. If it raises, only that task is held up.
function leases.isolating(task, step, ...)
  local is_done, problem = pcall(step, task, ...)
  if not is_done then
    task.error = string.sub(tostring(type(problem) == "table" and problem.err or problem), 1, 300)
    leases.warn(task.key .. " is set aside for a minute: " .. task.error)
    leases.set(task.key, AFTER_AN_ERROR_MS)
    stored.save(task)
  end
  return is_done and problem
end

return leases
