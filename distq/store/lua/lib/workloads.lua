-- What the commands, and tasks, do to a workload or gang as a whole.
local meta = require("redis.lua.lib.meta")
local entries = require("queue.lua.lib.entries")
local state = require("queue.lua.lib.state")
local allocations = require("store.lua.lib.allocations")
local objects = require("store.lua.lib.objects")
local reservations = require("store.lua.lib.reservations")
local room = require("waiting.lua.lib.room")
local wait_queues = require("waiting.lua.lib.wait_queues")

local workloads = {}

-- A workload that names a share has its place in line from the start. The caller saves the
-- allocation.
function workloads.join_share(allocation, arrival)
  allocation.arrival = allocation.arrival or arrival or meta.next_sequence()
end

-- The caller saves the allocation.
function workloads.leave_share(allocation)
  if allocation.arrival and not next(allocation.held) then
    wait_queues.activate_shares("left_line") -- It may have been the first in a strict line.
  end
  allocation.arrival, allocation.eviction = nil, nil
end

-- The workload no longer waits or reserves. The caller saves the allocation.
function workloads.reset(key, allocation)
  wait_queues.set_wait(key, allocation, nil)
  workloads.leave_share(allocation)
  for cluster in pairs(allocation.reserved) do
    reservations.unreserve(key, allocation, cluster)
  end
end

-- A key that is leased stays, for its commit to end the lease.
function workloads.dequeue(key)
  local entry = entries.load(key)
  if entry and entry.state ~= "leased" then
    state.remove(key, entry)
  end
end

-- The workload has ended: free what it held, and leave no trace of it.
function workloads.remove(key)
  local allocation = allocations.load(key)
  workloads.reset(key, allocation)
  room.set_held(allocation, {})
  objects.remove(key)
  allocations.save(key, allocation)
  workloads.dequeue(key)
end

-- Another cycle, behind new work and without cutting a backoff. A key that is leased is left
-- alone: the requeuer looks at it again when its commit is logged.
function workloads.recheck(key, priority, cause)
  local entry = entries.load(key)
  if not entry then
    state.make_ready(key, entries.new(priority, entries.RECHECK), cause)
  elseif entry.state == "parked" then
    entry.priority = priority
    state.wake(key, entry, cause)
  end
end

-- A waiter is served by what it last requested, so a change to that cannot wait for a backoff.
-- Returns false unless it was parked.
function workloads.cycle_now(key, cause)
  local entry = entries.load(key)
  local is_parked = entry and entry.state == "parked"
  if is_parked then
    state.make_ready(key, entry, cause)
  end
  return is_parked
end

-- These waiters' tenant has just had a turn. All get the same, so they keep their order.
function workloads.record_turn(keys)
  local turn = meta.next_sequence()
  for _, key in ipairs(keys) do
    local allocation = allocations.load(key)
    if allocation.wait then
      allocation.wait.turn = turn
      allocations.save(key, allocation)
    end
  end
end

-- One of a gang's members has changed. The gang goes as early as its most urgent one.
function workloads.enqueue_gang(key, priority, cause)
  local entry = entries.load(key)
  local pending = entry and (entry.state == "ready" or entry.state == "leased")
  state.enqueue(key, pending and math.max(entry.priority, priority) or priority, entries.NEW, cause)
end

return workloads
