-- All that can happen to a task, from its submission to its end. Each function here is one of the
-- events in states.lua, or ends in one. runners.lua says what they ask of the task's bridge.
--
--   admitted  zset  key -> the sequence number of its admission, while it has room
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local allocations = require("store.lua.lib.allocations")
local room = require("waiting.lua.lib.room")
local history = require("tasks.lua.lib.history")
local leases = require("tasks.lua.lib.leases")
local queues = require("tasks.lua.lib.queues")
local runners = require("tasks.lua.lib.runners")
local starts = require("tasks.lua.lib.starts")
local states = require("tasks.lua.lib.states")
local stored = require("tasks.lua.lib.stored")

local lifecycle = {}

local function move(task, event)
  states.move(task, event)
  stored.save(task)
end

local function set_held(task, charges)
  local allocation = allocations.load(task.key)
  room.set_held(allocation, charges)
  if task.has_reserved and not next(charges) then
    starts.unreserve(task, allocation)
  end
  allocation.vacated = task.is_vacated
  allocations.save(task.key, allocation, not task.by_cycle)
end

local function leave_queue(task)
  if task.queue then
    queues.remove(task)
  end
  if task.turn and task.state == "admitted" then
    require("waiting.lua.lib.places").give_back_turn(
      task.turn,
      require("tasks.lua.lib.routes").weight_of(task)
    )
  end
  if task.devices then
    require("tasks.lua.lib.devices").free(task.devices)
  end
end

local function leave_backlogs(task)
  if task.backlogs then
    require("tasks.lua.lib.backlogs").note(task, nil)
  end
end

-- Give up all that goes with the task's present state. A share's victim keeps its place in line.
local function leave_state(task)
  leave_backlogs(task)
  if task.usage and task.state ~= "admitted" then
    require("tasks.lua.lib.usage").catch_up(task)
  end
  task.usage, task.is_behind = nil, nil
  if task.timer then
    require("tasks.lua.lib.timers").clear(task)
  elseif task.place then
    require("tasks.lua.lib.admission").withdraw(task)
  end
  if states.has_room(task) then
    redis.call("ZREM", K.admitted, task.key)
    history.leave_room(task)
    task.is_vacated = nil
    set_held(task, {})
    leave_queue(task)
  end
  if task.state ~= "new" then
    leases.clear(task.key)
  end
  task.pool, task.devices, task.stop, task.stop_at, task.outside = nil, nil, nil, nil, nil
  task.rates, task.has_reserved, task.turn, task.started_at, task.is_settled =
    nil, nil, nil, nil, nil
end

local function unlist(task)
  if task.by_cycle then
    require("tasks.lua.lib.cycles").remove(task)
  end
  stored.list(task, false)
end

local function take_room(task)
  task.admitted_at = call.now
  redis.call("ZADD", K.admitted, util.int(meta.next_sequence()), task.key)
end

-- `fields` has its spec and its runner, and any fields of the runner's own.
function lifecycle.new(key, fields)
  fields.key, fields.state = key, "new"
  if fields.spec.requests and meta.fields.pools then
    fields.spec.offPool = require("limits.lua.lib.names").only_rated(fields.spec.requests)
  end
  if fields.spec.gang then
    require("tasks.lua.lib.gangs").join(fields)
  end
  return fields
end

-- With no `due` time, the task waits until its runner holds it.
function lifecycle.defer(task, due)
  task.turn = nil
  leave_state(task)
  unlist(task)
  move(task, "defer")
  history.leave_line(task)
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
    local lease = queue and runners.of(task).deliver(task, queue, assigned[i]) or leases.ROUND_MS
    leases.set(
      task.key,
      task.rates and lease <= leases.ROUND_MS and starts.look_within(task, lease) or lease
    )
    task.queue = queue
    if queue then
      queues.add(task)
    end
  end
end

function lifecycle.count_admission(task)
  local waited = call.now - task.since
  meta.set("admitted_count", util.int(meta.number("admitted_count") + 1))
  if waited > 0 then
    meta.set("admitted_waited", meta.number("admitted_waited") + waited)
    meta.set("admitted_longest", math.max(meta.number("admitted_longest"), waited))
  end
end

-- A new task that has room is started by the very call that submits it, and so reserves nothing.
function lifecycle.begin(task, name, charges, lease)
  local allocation = allocations.new()
  move(task, "start")
  task.pool, task.queue = name, task.spec.queue
  take_room(task)
  history.note_run(task, 0)
  room.set_held(allocation, charges)
  stored.list(task, true)
  allocations.save(task.key, allocation, true)
  leases.set(task.key, lease)
end

-- `charges` is nil if a commit has stored them already.
function lifecycle.admit(task, name, charges)
  leave_backlogs(task)
  move(task, "admit")
  task.pool = name
  take_room(task)
  if charges then
    local allocation = allocations.new()
    room.set_held(allocation, charges)
    starts.reserve(task, allocation)
    stored.list(task, true)
    allocations.save(task.key, allocation, true)
    lifecycle.count_admission(task)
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

-- The task has been taken off its queue for want of a worker. One that a cycle has admitted keeps
-- its room, since the next cycle would only give it that again.
function lifecycle.await_worker(task)
  if not task.by_cycle then
    return lifecycle.hold(task, true)
  end
  leave_queue(task)
  leases.clear(task.key)
  runners.of(task).prepare(task)
  stored.save(task)
  task.queue, task.devices, task.turn = nil, nil, nil
  require("tasks.lua.lib.admission").await_worker(task)
end

-- The task runs on `queue`. If it was not admitted, it is charged whether or not it fits.
function lifecycle.start(task, queue)
  if not states.has_room(task) then
    local routes = require("tasks.lua.lib.routes")
    leave_state(task)
    unlist(task)
    task.pool, task.queue = require("tasks.lua.lib.pools").on_queue(queue), queue
    task.outside, task.since = true, task.since or call.now
    take_room(task)
    if routes.share_of(task) then
      require("tasks.lua.lib.cycles").charge_to_share(task, routes.demand_of(task))
    else
      stored.list(task, true)
    end
    local charges = routes.held_by(task)
    set_held(task, charges)
    queues.add(task)
    task.rates = starts.rates_in(charges)
  elseif not task.queue then
    require("tasks.lua.lib.admission").withdraw(task)
    task.queue = queue
    queues.add(task)
  end
  if task.has_reserved or (task.rates and task.state ~= "admitted") then
    starts.note(task, call.now, 1)
  end
  move(task, "start")
  history.note_run(task, 0)
  task.turn = nil
  if task.usage then
    task.usage.at = math.max(task.usage.at, call.now - leases.ROUND_MS)
  end
  leases.set(task.key, leases.ROUND_MS)
end

-- The task's runner has it waiting again, with the room that it had.
function lifecycle.retry(task)
  move(task, "retry")
end

-- The task's worker seems to be gone, or is back. A task with no worker keeps all its room but its
-- pool's slot, since another worker may have taken that one's place.
function lifecycle.set_vacated(task, is_vacated)
  if (task.is_vacated or false) ~= is_vacated then
    local routes, held = require("tasks.lua.lib.routes"), allocations.load(task.key).held
    held["Pool/" .. task.pool] = routes.demand_of(task)
    task.is_vacated = is_vacated or nil
    stored.save(task)
    set_held(task, is_vacated and routes.without_slot(held, task) or held)
  end
end

-- `outcome` is finished, failed, stopped or canceled; or nil for a task that another replaces.
function lifecycle.finish(task, outcome, spares_gang)
  local had_room, is_last = states.has_room(task), spares_gang or task.stop == "gang"
  task.turn = outcome == "canceled" and task.turn or nil
  if had_room and (outcome == "finished" or outcome == "failed") then
    history.note_run(task) -- A short task is never seen to run.
    if task.usage then
      require("tasks.lua.lib.usage").catch_up(task)
    end
  end
  leave_state(task)
  unlist(task)
  move(task, "finish")
  if task.sequence then
    require("tasks.lua.lib.sequences").leave(task, outcome == "failed")
  end
  if outcome then
    history.add(task, outcome)
  end
  if task.spec.gang then
    require("tasks.lua.lib.gangs").leave(task, outcome ~= "finished" and not is_last, had_room)
  end
  runners.of(task).finish(task, outcome)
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
    if task.place then
      require("tasks.lua.lib.admission").withdraw(task)
      require("tasks.lua.lib.admission").await_worker(task)
    end
  elseif task.pool then
    stored.list(task, true)
    set_held(task, require("tasks.lua.lib.routes").held_by(task))
  end
end

return lifecycle
