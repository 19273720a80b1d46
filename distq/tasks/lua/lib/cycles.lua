-- Tasks that a worker must decide: those with a gang, a share, a choice of pools or a plugin, and
-- those that can go nowhere, as only a cycle can say why. Each has an object like any workload.
local K = require("keys")
local call = require("redis.lua.lib.call")
local entries = require("queue.lua.lib.entries")
local state = require("queue.lua.lib.state")
local ledger = require("limits.lua.lib.ledger")
local allocations = require("store.lua.lib.allocations")
local epoch = require("store.lua.lib.epoch")
local log = require("store.lua.lib.log")
local objects = require("store.lua.lib.objects")
local workloads = require("store.lua.lib.workloads")
local arrivals = require("waiting.lua.lib.arrivals")
local wait_queues = require("waiting.lua.lib.wait_queues")
local routes = require("tasks.lua.lib.routes")
local stored = require("tasks.lua.lib.stored")

local cycles = {}

function cycles.put_object(task)
  stored.list(task, false)
  log.begin_anyway()
  objects.put(task.key, cjson.encode({ spec = task.spec }))
  task.by_cycle = true
end

-- The task stands in line from the start, so that it keeps its order whichever worker pops it.
local function stand_in_line(task, route, allocation)
  local rank = wait_queues.rank(task.spec.priority or 0, nil, task.spec.atFront, task.arrival)
  local wait = wait_queues.new_wait(ledger.with_admission(routes.charges(route)), { "Pool" }, rank)
  wait_queues.set_wait(task.key, allocation, wait)
  wait.since = task.since or call.now
  wait_queues.activate_all(wait, "joined_line")
end

-- The task is held, for the first time or anew.
function cycles.enqueue(task, route)
  local key, gang, allocation = task.key, routes.gang_of(task), allocations.load(task.key)
  local priority = task.spec.priority or 0
  cycles.put_object(task)
  redis.call("HDEL", K.decisions, key)
  if routes.share_of(task) then
    workloads.join_share(allocation, task.arrival)
  elseif not (gang or route.is_refused) then
    stand_in_line(task, route, allocation)
  end
  allocations.save(key, allocation)
  if gang then
    if objects.version(gang) == "" then
      local metadata = { name = task.spec.gang.name, namespace = stored.namespace(task) }
      objects.put(
        gang,
        cjson.encode({ apiVersion = "distq/v1", kind = "Gang", metadata = metadata })
      )
    end
    workloads.enqueue_gang(gang, priority, "added")
  elseif allocation.wait then
    state.enqueue(key, priority, entries.RECHECK, "added")
  else
    arrivals.enqueue(key, priority, route.customer)
  end
end

-- The task no longer needs a cycle, or has ended. All that it held is freed.
function cycles.remove(task)
  log.begin_anyway()
  workloads.remove(task.key)
  task.by_cycle = nil
  if task.spec.gang then
    workloads.enqueue_gang(routes.gang_of(task), 0, "member_deleted")
  end
end

-- The task runs without having been admitted. Only a worker can tell what its share is charged, and
-- does so when it recounts.
function cycles.charge_to_share(task, demand)
  local decision =
    { state = "scheduled", reason = "OutsideQuota", clusters = { task.pool }, held = demand }
  cycles.put_object(task)
  objects.set_decision(task.key, cjson.encode(decision))
  epoch.raise(log.nonce)
end

return cycles
