-- What the leader's tick does for tasks: leases, timers, the review, and what others left unserved.
--
--   task_totals  hash  admitted, waited -> how many scripts have admitted, and their waits in ms
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local leases = require("tasks.lua.lib.leases")
local runners = require("tasks.lua.lib.runners")
local stored = require("tasks.lua.lib.stored")

local LEASES_PER_CALL, TIMERS_PER_CALL = 100, 50
-- While a backlog is worked through, the leader pauses between steps, so that others get to Redis.
local BETWEEN_STEPS_MS = 5

local ticking = {}

local function end_lease(task)
  local has_failed = task.error
  leases.clear(task.key)
  if has_failed and task.runner then
    task.error = nil
    stored.save(task)
  end
  local is_undelivered = task.state == "admitted" and not task.queue
  if is_undelivered and (task.place or not runners.of(task).is_ready(task)) then
    if not task.place then
      leases.set(task.key, leases.ROUND_MS)
    end
  elseif is_undelivered and task.by_cycle and not task.spec.gang then
    return require("tasks.lua.lib.admission").await_worker(task)
  elseif is_undelivered then
    local together = {}
    for _, member in ipairs(require("tasks.lua.lib.gangs").members(task)) do
      together[#together + 1] = member.state == "admitted" and not member.queue and member or nil
      stored.save(member)
    end
    local pool = require("tasks.lua.lib.pools").named(task.pool)
    return require("tasks.lua.lib.lifecycle").deliver(together, pool)
  elseif require("tasks.lua.lib.states").has_room(task) then
    leases.set(task.key, leases.ROUND_MS)
  elseif has_failed and task.state == "held" then
    require("tasks.lua.lib.lifecycle").reconsider(task)
  end
  if task.usage and task.state == "running" then
    require("tasks.lua.lib.usage").catch_up(task)
  end
  runners.of(task).check(task)
end

local function end_leases()
  local keys =
    redis.call("ZRANGEBYSCORE", K.leases, "-inf", util.int(call.now), "LIMIT", 0, LEASES_PER_CALL)
  for _, key in ipairs(keys) do
    local task = stored.load(key)
    if task then
      leases.isolating(task, end_lease)
    else
      leases.clear(key)
    end
  end
  return #keys == LEASES_PER_CALL
end

local function fire_timers()
  local timers = require("tasks.lua.lib.timers")
  if not timers.gather() then
    return true
  end
  for _ = 1, TIMERS_PER_CALL do
    local key = timers.pop()
    local task = type(key) == "string" and stored.load(key)
    if not key then
      return false
    elseif task and task.timer then
      task.timer = nil
      stored.save(task)
      leases.isolating(task, runners.of(task).fire)
    end
  end
  return true
end

local function note_throughput()
  local sums = {}
  for i, field in ipairs({ "admitted_count", "admitted_waited", "admitted_longest" }) do
    sums[i] = meta.number(field)
    meta.set(field, nil)
  end
  require("store.lua.lib.throughput").note(unpack(sums))
  redis.call("HINCRBY", K.task_totals, "admitted", util.int(sums[1]))
  redis.call("HINCRBY", K.task_totals, "waited", util.int(sums[2]))
end

function ticking.run(reply)
  local has_timers = redis.call("EXISTS", K.timers) == 1
  local survey_at = runners.survey()
  local more = end_leases()
  more = has_timers and fire_timers() or more
  more = require("histories.lua.lib.records").trim() or more
  more = require("tasks.lua.lib.census").tick() or more
  if meta.fields.review_admitted or meta.fields.review_held then
    require("tasks.lua.lib.review").step()
  end
  if meta.fields.unserved then
    require("tasks.lua.lib.admission").serve_later()
  end
  if meta.fields.admitted_count then
    note_throughput()
  end
  if not require("waiting.lua.lib.room").has_cycle_waiters() then
    redis.call("DEL", K.nominations)
  end
  call.flush()
  reply.warnings = redis.call("LPOP", K.warnings, 100) or nil
  reply.more = meta.fields.unserved ~= nil and meta.fields.paused ~= "1"
  reply.has_backlog = more or meta.fields.review_admitted or meta.fields.review_held
  reply.wake_at = math.min(
    survey_at,
    has_timers and require("tasks.lua.lib.timers").next_time() or math.huge,
    tonumber(redis.call("ZRANGE", K.leases, 0, 0, "WITHSCORES")[2]) or math.huge
  )
  reply.wake_at = reply.has_backlog and call.now + BETWEEN_STEPS_MS or reply.wake_at
end

return ticking
