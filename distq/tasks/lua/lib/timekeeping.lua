-- While no leader is on time, callers fire the timers that their tasks depend on. One of those
-- that wait is the *timekeeper*, and wakes when the next is due.
--
--   meta  timekeeper, timekeeper_wakes_at: see queue/lua/lib/bell.lua
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local bell = require("queue.lua.lib.bell")
local callers = require("tasks.lua.lib.callers")

local LATE_MS, GONE_MS = 250, 5000

local timekeeping = { HEARTBEAT_MS = 1000 }

local function is_on_time(field, margin)
  return meta.number(field) + margin > call.now
end

local function first_in(zset)
  return tonumber(redis.call("ZRANGE", zset, 0, 0, "WITHSCORES")[2]) or math.huge
end

local function next_for_tasks()
  return math.min(first_in(K.leases), first_in(K.timers))
end

local function has_backlog()
  local fields = meta.fields
  return fields.review_admitted or fields.review_held or (fields.unserved and fields.paused ~= "1")
end

function timekeeping.has_leader()
  return is_on_time("leader_wakes_at", GONE_MS)
end

function timekeeping.has_timekeeper()
  return is_on_time("timekeeper_wakes_at", GONE_MS)
end

-- Returns whether anything was due, and the warnings that a leader would log.
function timekeeping.fire()
  if is_on_time("leader_wakes_at", LATE_MS) then
    return false
  end
  local reply, is_due = {}, first_in(K.overrides) <= call.now
  if is_due then
    require("limits.lua.lib.schedules").fire_timers()
  end
  if has_backlog() or next_for_tasks() <= call.now then
    is_due = true
    require("tasks.lua.lib.ticking").run(reply)
  end
  call.run_postponed()
  return is_due, reply.warnings
end

local function appoint(caller, wakes_at)
  meta.set("timekeeper", caller)
  meta.set("timekeeper_wakes_at", caller and wakes_at)
end

local function is_vacant()
  return not (is_on_time("leader_wakes_at", LATE_MS) or is_on_time("timekeeper_wakes_at", LATE_MS))
end

-- See to it that somebody keeps time for those who wait.
function timekeeping.fill_vacancy()
  local caller = is_vacant() and callers.latest()
  if caller then
    appoint(caller, call.now)
    bell.ring(caller)
  end
end

-- The caller is here, and will say below when it next comes.
function timekeeping.interrupt(caller)
  if meta.fields.timekeeper == caller then
    appoint(nil)
  end
end

-- Returns for how long a caller that waits may sleep.
function timekeeping.plan(caller)
  if not is_vacant() then
    return timekeeping.HEARTBEAT_MS
  end
  local next_due = has_backlog() and call.now or math.min(first_in(K.overrides), next_for_tasks())
  local length = math.max(math.min(next_due - call.now, timekeeping.HEARTBEAT_MS), 0)
  appoint(caller, call.now + length)
  return length
end

return timekeeping
