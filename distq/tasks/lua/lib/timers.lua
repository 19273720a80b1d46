-- Tasks that are deferred until a time. Those that are due fire by priority, and tenants take
-- turns, so a backfill that falls due at once holds up nobody else.
--
--   deferred  zset  "<group> <due><key>", in text order. A group is a priority and a tenant.
--   timers    zset  group -> no later than its first is due; or -1 while it is in `due`
--   due       zset  "<priority><sequence><group>", in text order: the groups whose time has come
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local bell = require("queue.lua.lib.bell")
local routes = require("tasks.lua.lib.routes")

local GROUPS_PER_CALL, PRIORITY_WIDTH, WIDTH, LATEST = 2000, 10, 12, 10 ^ 14 - 1

local timers = {}

local function member(key, timer)
  return timer.group .. " " .. util.sortable(timer.due) .. key
end

function timers.set(task, due)
  local priority = string.format("%010d", 2 ^ 31 - 1 - (task.spec.priority or 0))
  local group = priority .. util.quote(routes.under_throttles(task).customer or "")
  task.timer = { group = group, due = math.floor(math.max(math.min(due, LATEST), 0)) }
  redis.call("ZADD", K.deferred, "0", member(task.key, task.timer))
  redis.call("ZADD", K.timers, "LT", util.int(task.timer.due), group)
  bell.ring_by(task.timer.due)
end

function timers.clear(task)
  local group = task.timer.group
  redis.call("ZREM", K.deferred, member(task.key, task.timer))
  if not util.with_prefix(K.deferred, group .. " ", 1)[1] then
    redis.call("ZREM", K.timers, group)
  end
  task.timer = nil
end

local function go_to_the_back(group)
  local sequence = util.sortable(meta.next_sequence())
  redis.call("ZADD", K.due, "0", string.sub(group, 1, PRIORITY_WIDTH) .. sequence .. group)
end

-- Returns whether it has found all the groups that are due.
function timers.gather()
  local groups =
    redis.call("ZRANGEBYSCORE", K.timers, "0", util.int(call.now), "LIMIT", 0, GROUPS_PER_CALL)
  for _, group in ipairs(groups) do
    redis.call("ZADD", K.timers, "-1", group)
    go_to_the_back(group)
  end
  return #groups < GROUPS_PER_CALL
end

-- Take out the timer whose turn it is. Returns its task's key; or true, if it found none in the
-- first group; or nil, if no group is due.
function timers.pop()
  local first = redis.call("ZPOPMIN", K.due)[1]
  if not first then
    return nil
  end
  local group = string.sub(first, PRIORITY_WIDTH + WIDTH + 1)
  local front, key = util.with_prefix(K.deferred, group .. " ", 2), true
  if front[1] and tonumber(string.sub(front[1], 1, WIDTH), 16) <= call.now then
    redis.call("ZREM", K.deferred, group .. " " .. front[1])
    key = string.sub(table.remove(front, 1), WIDTH + 1)
  end
  local due = front[1] and tonumber(string.sub(front[1], 1, WIDTH), 16)
  if not due then
    redis.call("ZREM", K.timers, group)
  elseif due <= call.now then
    go_to_the_back(group)
  else
    redis.call("ZADD", K.timers, util.int(due), group)
  end
  return key
end

function timers.next_time()
  return tonumber(
    redis.call("ZRANGEBYSCORE", K.timers, "0", "+inf", "WITHSCORES", "LIMIT", 0, 1)[2]
  )
end

return timers
