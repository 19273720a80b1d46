-- commit: the only judge. For each decision, check the lease, the versions and the capacity; then
-- write the decisions and the ledger, all or none, and end the lease.
-- Reply  {results = [stored | waiting | refused | lost | ended | served | evicting], head}
--        For a bulk that was not stored as a whole, the result is a list.
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local entries = require("queue.lua.lib.entries")
local leases = require("queue.lua.lib.leases")
local state = require("queue.lua.lib.state")
local amounts = require("limits.lua.lib.amounts")
local ledger = require("limits.lua.lib.ledger")
local schedules = require("limits.lua.lib.schedules")
local allocations = require("store.lua.lib.allocations")
local epoch = require("store.lua.lib.epoch")
local evictions = require("store.lua.lib.evictions")
local hooks = require("store.lua.lib.hooks")
local log = require("store.lua.lib.log")
local objects = require("store.lua.lib.objects")
local reservations = require("store.lua.lib.reservations")
local workloads = require("store.lua.lib.workloads")
local preemptors = require("waiting.lua.lib.preemptors")
local room = require("waiting.lua.lib.room")
local wait_queues = require("waiting.lua.lib.wait_queues")

local NOTHING, HAND_BACK = {}, { to = "back" }
local AFTER_DRIFT = {
  to = "backoff",
  backoff = 1000,
  reason = "a usage has drifted from its claims: run `distq check --repair`",
}

-- A `batch` is how far this commit has come:
--   is_valid     the worker's snapshot is of this history and this epoch
--   is_latest    and nothing at all has been written since
--   sequence     the queue's sequence number when the snapshot was taken
--   as_expected  all has gone as the worker assumed, so far
--   drifted      it has not, although the worker knew every allocation
--   has_yielded  a waiter that fitted has given way to tasks
--   assumed      the keys that earlier decisions were about. A later one has built on what the
--                worker assumed for them, and their versions show that only if they were stored.
--   serving      the lease of the control key `served_under`

local function is_current(batch, parts)
  local assumed = batch.assumed
  for _, part in ipairs(parts) do
    if
      assumed[part.key]
      or assumed[part.started_gang]
      or part.version ~= objects.version(part.key)
    then
      return false
    end
  end
  return batch.is_valid
end

local function growth(part, allocation)
  return ledger.with_admission(amounts.growth(part.charges or NOTHING, allocation.held))
end

-- What the parts would take, beyond what they hold.
local function total_requested(parts, held)
  if #parts == 1 and not parts[1].reserve then
    return growth(parts[1], held[1])
  end
  local requested = {}
  for i, part in ipairs(parts) do
    amounts.add_charges(requested, growth(part, held[i]))
    amounts.add_charges(requested, not part.overcommit and part.reserve or NOTHING)
  end
  return requested
end

local function store(part, allocation)
  if allocation.eviction and part.charges and not next(allocation.held) then
    allocation.eviction = nil
  end
  room.set_held(allocation, part.charges or {})
  for cluster, most in pairs(part.unreserve or NOTHING) do
    reservations.unreserve(part.key, allocation, cluster, most)
  end
  for cluster, more in pairs(part.reserve or NOTHING) do
    reservations.reserve(part.key, allocation, cluster, more)
  end
  objects.set_decision(part.key, call.blob(part.decision))
  if part.destination then
    hooks.call("admitted", part.key, part.destination, allocation)
  end
end

-- Tasks count against their rates when they start.
local function are_tasks(parts)
  for _, part in ipairs(parts) do
    if part.destination and hooks.call("following", part.key) then
      return true
    end
  end
  return false
end

-- Store the parts, or else put the key in the wait queues. Returns "stored" or "waiting".
local function admit(batch, decide, parts)
  local held = {}
  for i, part in ipairs(parts) do
    held[i] = allocations.load(part.key)
  end
  local requested = total_requested(parts, held)
  local earlier = held[1].wait
  local to_leave = decide.has_preempted and NOTHING
    or preemptors.to_leave(decide.nominated, earlier and earlier.preemption)
  local fits = ledger.is_available(requested, to_leave)
  local has_timer = false
  for name, wanted in pairs(fits and NOTHING or requested) do
    local at = select(2, ledger.time_short(name, wanted, to_leave))
    if at then
      has_timer = true
      schedules.serve_at(at)
    end
  end
  local may_wait = not fits or decide.takes_turn or decide.lacks_capacity
  local has_rivals = meta.fields.waiting_tasks and next(requested) and not decide.has_preempted
  local rank = (may_wait or has_rivals or not decide.served_for and next(wait_queues.active()))
    and wait_queues.rank(decide.priority, earlier, decide.front, decide.arrival)
  local behind = fits and decide.takes_turn
  if fits and rank and not (behind or decide.served_for) then
    behind = wait_queues.is_behind(requested, rank)
  end
  if decide.withdraws and earlier and earlier.preemption then
    wait_queues.end_preemption(decide.key, earlier, fits and not behind)
  end
  local stored = fits and not behind
  if batch.as_expected and stored == (decide.blocked or false) then
    batch.as_expected, batch.drifted = false, batch.is_latest and not (fits or has_timer)
  end

  -- The worker cannot see the held tasks, so giving way to them is not a sign of a stale snapshot.
  if stored and has_rivals then
    stored =
      not hooks.call("contesting", requested, decide.order or rank, to_leave, decide.served_for)
    batch.has_yielded = batch.has_yielded or not stored
  end
  batch.has_stored = batch.has_stored or stored

  if stored and not are_tasks(parts) then
    ledger.admit(requested)
  end

  local wait = (not stored or decide.lacks_capacity)
    and wait_queues.new_wait(
      stored and NOTHING or requested,
      decide.lacks_capacity,
      rank,
      decide.gang_with_spares
    )
  for i, part in ipairs(parts) do
    if i == 1 or (stored and part.decision) then
      wait_queues.set_wait(part.key, held[i], i == 1 and wait or nil, stored and decide.served_for)
      if stored and part.decision then
        store(part, held[i])
      end
      allocations.save(part.key, held[i])
      hooks.call("changed", part.key)
    elseif stored and part.is_peer then
      objects.renew_version(part.key)
      hooks.call("changed", part.key)
    end
  end

  -- A throttle's usage was just looked at. Clusters' capacity and nominations are the worker's
  -- word, so if its snapshot may be out of date, the wait queues get another look.
  if wait and not batch.drifted then
    local outdated = not batch.as_expected or batch.sequence < wait_queues.last_activation()
    if behind or (outdated and (wait.cluster_kinds or decide.nominated)) then
      wait_queues.activate_all(wait, "joined_line")
    elseif decide.may_preempt then
      wait_queues.activate_shares("joined_line")
    end
  elseif decide.arrival and not (decide.served_for or earlier or next(requested)) then
    wait_queues.activate_shares("left_line") -- It may have been the first in a strict line.
  end
  return stored and "stored" or "waiting"
end

-- For a key that was decided under another's lease. If it is due for a cycle, it still gets one.
local function settle_unleased(part, priority, cause, ending)
  local entry = entries.load(part.key)
  local idle = entry and (entry.state == "parked" or entry.state == "backoff")
    or entry and part.is_untried and entry.state == "ready"
  if ending and (idle or not entry) then
    state.make_parked(part.key, entry or entries.new(priority, entries.RECHECK), cause, ending)
  elseif idle then
    state.remove(part.key, entry)
  end
end

-- What a stored decision means for keys whose leases the worker does not hold.
local function move_others(decide, lease)
  for _, member in ipairs(decide.members or NOTHING) do
    if member.decision then
      settle_unleased(member, decide.priority, "gang_scheduled", member.ending)
    end
  end
  for _, member in ipairs(decide.independent or NOTHING) do
    if not entries.load(member[1]) then
      local entry = entries.new(member[2], entries.NEW)
      entry.arrival = decide.served_for and 0 or lease.arrival
      state.make_ready(member[1], entry, "gang_scheduled", true)
    end
  end
  for _, key in ipairs(decide.promoted or NOTHING) do
    workloads.cycle_now(key, "gang_scheduled")
  end
  if decide.turn_recorders then
    workloads.record_turn(decide.turn_recorders)
  end
  if decide.may_displace then
    wait_queues.ask_to_serve(wait_queues.CONTROL_KEY)
  end
  if decide.served_for then
    state.count_move("served", decide.served_for)
    settle_unleased(decide, decide.priority, decide.served_for, decide.ending)
  elseif decide.deletes_gang and not lease.note.dirty then
    objects.remove(decide.key)
  end
end

local operations = {}

function operations.decide(batch, decide, lease)
  local parts = { decide }
  for i, member in ipairs(decide.members or NOTHING) do
    parts[i + 1] = member
  end
  local result = is_current(batch, parts) and admit(batch, decide, parts) or "refused"
  batch.as_expected = batch.as_expected and result ~= "refused"
  for _, part in ipairs(parts) do
    batch.assumed[part.key] = batch.assumed[part.key] or part.decision ~= nil
  end
  if result == "stored" then
    move_others(decide, lease)
  elseif result == "waiting" and decide.served_for then
    if decide.is_untried or not entries.load(decide.key) then
      settle_unleased(decide, decide.priority, decide.served_for, decide.ending_if_waiting)
    end
  end
  if not decide.served_for then
    if result ~= "refused" and not lease.note.dirty then
      lease.priority, lease.lane = decide.priority, entries.RECHECK
    end
    local ending = result == "stored" and (decide.ending or { to = "done" })
      or result == "waiting" and decide.ending_if_waiting
    leases.close(decide.key, lease, ending or HAND_BACK)
  end
  if result == "stored" and decide.enqueue_gang then
    workloads.enqueue_gang(decide.enqueue_gang, decide.priority, "added")
  end
  return result
end

function operations.evict(batch, evict)
  -- It has built on all that came before it.
  if batch.is_valid and batch.as_expected and evictions.begin(evict) then
    return "evicting"
  end
  batch.as_expected, batch.drifted = false, batch.drifted or batch.as_expected and batch.is_latest
  return "refused"
end

function operations.keep_room(_, operation)
  hooks.call("offered", operation.nominations)
  return "served"
end

function operations.finish_serving(batch, serving, lease)
  for _, waiter in ipairs(serving.failed) do
    workloads.recheck(waiter[1], waiter[2], "attempt_failed")
  end
  local is_over = serving.complete or (batch.has_yielded and not batch.has_stored)
  local complete = is_over and batch.as_expected and batch.is_valid
  for name, activation in pairs(complete and serving.activations or NOTHING) do
    wait_queues.deactivate(name, activation)
  end
  hooks.call("offered")
  if serving.again_at then
    schedules.serve_at(serving.again_at)
  end
  -- With a drift, trying again at once would end the same way for ever.
  leases.close(
    serving.key,
    lease,
    complete and { to = "done" } or batch.drifted and AFTER_DRIFT or HAND_BACK
  )
  return "served"
end

function operations.end_lease(batch, operation, lease)
  local is_void = operation.if_as_assumed and not batch.as_expected
  leases.close(operation.key, lease, is_void and HAND_BACK or operation.ending)
  return "ended"
end

-- Those that are served under a control key ask only whether it is held, and one look tells that.
local function lease_of(batch, operation)
  local key, token = operation.served_under, operation.token
  if not key then
    batch.serving = nil
    return entries.held(operation.key, token)
  elseif not (batch.serving and batch.served_under == key and batch.serving.token == token) then
    batch.serving, batch.served_under = entries.held(key, token), key
  end
  return batch.serving
end

local function carry_out(batch, operation)
  local lease = lease_of(batch, operation)
  local result = lease and operations[operation.op](batch, operation, lease) or "lost"
  batch.as_expected = batch.as_expected and lease ~= nil
  return result
end

local function decide_in_bulk(batch, bulk)
  local bulks = require("store.lua.lib.bulks")
  bulks.unpack(bulk)
  if batch.is_valid and bulks.store(bulk, batch.assumed) then
    return "stored"
  end
  local results = {}
  for i = 1, #bulk.keys do
    results[i] = carry_out(batch, bulks.decide_at(bulk, i))
  end
  return results
end

local function run(request)
  log.begin(request.nonce, request.seen)
  schedules.fire_timers() -- If the leader is late, a newcomer must still not pass the waiters.
  local batch = {
    is_valid = log.has(request.position)
      and request.epoch == epoch.current()
      and epoch.is_counted(),
    is_latest = request.seen == log.length() and request.sequence >= wait_queues.last_activation(),
    sequence = request.sequence,
    as_expected = true,
    assumed = {},
  }
  local results = {}
  for i, operation in ipairs(request.operations) do
    results[i] = (operation.op == "decide_in_bulk" and decide_in_bulk or carry_out)(
      batch,
      operation
    )
  end
  call.flush()
  return { results = results, head = log.head() }
end

return { run = run }
