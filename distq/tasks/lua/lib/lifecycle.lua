-- All that can happen to a task, from its submission to its end. Each function here is one of the
-- events in states.lua, or ends in one. runners.lua says what they ask of the task's bridge.
--
--   admitted  zset  key -> the sequence number of its admission, while it has room
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local ledger = require("limits.lua.lib.ledger")
local allocations = require("store.lua.lib.allocations")
local room = require("waiting.lua.lib.room")
local leases = require("tasks.lua.lib.leases")
local runners = require("tasks.lua.lib.runners")
local states = require("tasks.lua.lib.states")
local stored = require("tasks.lua.lib.stored")

local lifecycle = {}

local function move(task, event)
  states.move(task, event)
  stored.save(task)
end

local function set_held(task, charges, is_first)
  local allocation = is_first and allocations.new() or allocations.load(task.key)
  room.set_held(allocation, charges)
  allocations.save(task.key, allocation, not task.by_cycle)
end

-- Give up all that goes with the task's present state. A share's victim keeps its place in line.
local function leave_state(task)
  if task.timer then
    require("tasks.lua.lib.timers").clear(task)
  elseif task.place then
    require("tasks.lua.lib.admission").withdraw(task)
  elseif states.has_room(task) then
    redis.call("ZREM", K.admitted, task.key)
    set_held(task, {})
    if task.devices then
      require("tasks.lua.lib.devices").free(task.devices)
    end
  end
  if task.state ~= "new" then
    leases.clear(task.key)
  end
  task.pool, task.devices, task.stop, task.stop_at, task.outside = nil, nil, nil, nil, nil
end

local function unlist(task)
  if task.by_cycle then
    require("tasks.lua.lib.cycles").remove(task)
  end
  stored.list(task, false)
end

local function take_room(task)
  redis.call("ZADD", K.admitted, util.int(meta.next_sequence()), task.key)
end

-- `fields` has its spec and its runner, and any fields of the runner's own.
function lifecycle.new(key, fields)
  fields.key, fields.state = key, "new"
  if fields.spec.gang then
    require("tasks.lua.lib.gangs").join(fields)
  end
  return fields
end

-- With no `due` time, the task waits until its runner holds it.
function lifecycle.defer(task, due)
  leave_state(task)
  unlist(task)
  move(task, "defer")
  task.arrival, task.since, task.queue = nil, nil, nil
  if due then
    require("tasks.lua.lib.timers").set(task, due)
  end
end

-- Hand admitted tasks to their runners, all or none. A pool whose list of devices was edited may
-- have too few free. The tasks then keep their room, and are tried again.
function lifecycle.deliver(together, pool)
  local assigned = {}
  if pool and pool.devices then
    assigned = require("tasks.lua.lib.devices").take(together, pool)
  end
  for i, task in ipairs(together) do
    local queue = assigned and (pool and pool.queue or task.spec.queue) or nil
    leases.set(
      task.key,
      queue and runners.of(task).deliver(task, queue, assigned[i]) or leases.ROUND_MS
    )
    task.queue = queue
  end
end

-- `charges` is nil if a commit has stored them already.
function lifecycle.admit(task, name, charges)
  move(task, "admit")
  task.pool = name
  take_room(task)
  if charges then
    ledger.admit(ledger.with_admission(charges))
    stored.list(task, true)
    set_held(task, charges, true)
    local waited = math.max(call.now - task.since, 0)
    meta.set("admitted_count", meta.number("admitted_count") + 1)
    meta.set("admitted_waited", meta.number("admitted_waited") + waited)
    meta.set("admitted_longest", math.max(meta.number("admitted_longest"), waited))
  end
end

-- The task is due, or is to run anew. It keeps the age that it has. One of a batch gives `in_turn`.
function lifecycle.hold(task, in_turn)
  leave_state(task)
  move(task, "hold")
  task.arrival, task.since = task.arrival or meta.next_sequence(), task.since or call.now
  runners.of(task).prepare(task)
  task.queue = nil
  require("tasks.lua.lib.admission").place(task, in_turn)
end

-- The task runs on `queue`. If it was not admitted, it is charged whether or not it fits.
function lifecycle.start(task, queue)
  if not states.has_room(task) then
    local routes = require("tasks.lua.lib.routes")
    leave_state(task)
    unlist(task)
    local name, pool = require("tasks.lua.lib.pools").on_queue(queue)
    local route = routes.add_pool(routes.under_throttles(task), name, pool)
    task.pool, task.outside, task.since = name, true, task.since or call.now
    take_room(task)
    if routes.has_share(task) then
      require("tasks.lua.lib.cycles").charge_to_share(task, route.demand)
    else
      stored.list(task, true)
    end
    set_held(task, routes.charges(route))
  end
  move(task, "start")
  task.queue = queue
  leases.set(task.key, leases.ROUND_MS)
end

-- The task's runner has it waiting again, with the room that it had.
function lifecycle.retry(task)
  move(task, "retry")
end

-- `outcome` is finished, failed, stopped or canceled; or nil for a task that another replaces.
function lifecycle.finish(task, outcome, spares_gang)
  local had_room, is_last = states.has_room(task), spares_gang or task.stop == "gang"
  leave_state(task)
  unlist(task)
  move(task, "finish")
  if outcome then
    require("tasks.lua.lib.ends").note(task, outcome)
  end
  if task.spec.gang then
    require("tasks.lua.lib.gangs").leave(task, outcome ~= "finished" and not is_last, had_room)
  end
  runners.of(task).finish(task)
end

-- `why` is deleted, gang or preempted. A task that has not started is taken back at once.
function lifecycle.stop(task, why)
  local runner = runners.of(task)
  task.stop = why == "preempted" and task.stop or why
  if not (states.has_room(task) and task.queue) or runner.recall(task) then
    if task.stop == "preempted" then
      return lifecycle.hold(task)
    end
    runner.cancel(task)
    return lifecycle.finish(task, "canceled")
  end
  move(task, "stop")
  task.stop_at = call.now
  leases.set(task.key, leases.ROUND_MS)
  if why == "deleted" and task.spec.gang then
    require("tasks.lua.lib.gangs").stop_others(task, true) -- It may be long in stopping, or never.
  end
  runner.check(task)
end

-- A victim's runner cannot stop it. It runs on, and its preemptor looks for others.
function lifecycle.resume(task, why, left_alone_for)
  move(task, "resume")
  task.stop, task.stop_at = nil, nil
  require("store.lua.lib.evictions").refuse(task.key, why, call.now + left_alone_for)
end

-- The task's spec or the policies have changed. What it holds or waits for is brought up to date.
function lifecycle.reconsider(task)
  stored.save(task)
  if task.timer then
    local due = task.timer.due
    require("tasks.lua.lib.timers").clear(task)
    require("tasks.lua.lib.timers").set(task, due)
  elseif task.state == "held" then
    require("tasks.lua.lib.admission").withdraw(task)
    require("tasks.lua.lib.admission").place(task, true)
  elseif task.by_cycle then
    require("tasks.lua.lib.cycles").put_object(task)
  elseif task.pool then
    local routes = require("tasks.lua.lib.routes")
    stored.list(task, true)
    set_held(task, routes.charges(routes.add_pool(routes.under_throttles(task), task.pool)))
  end
end

return lifecycle
