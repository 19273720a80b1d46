-- Rates count real starts. From its admission until it starts, a task has one start and its
-- requests reserved on each of its `rates`. That is given back if it never starts.
local call = require("redis.lua.lib.call")
local ledger = require("limits.lua.lib.ledger")
local allocations = require("store.lua.lib.allocations")
local room = require("waiting.lua.lib.room")
local stored = require("tasks.lua.lib.stored")

local NOTHING, SHORTEST_LOOK_MS = {}, 20

local starts = {}

-- The accounts among these charges that have a rate, or nil.
function starts.rates_in(charges)
  local rates
  for account in pairs(charges) do
    if ledger.account(account).rate then
      rates = rates or {}
      rates[#rates + 1] = account
    end
  end
  return rates
end

-- Whether a rate has come to apply to the task since its admission, or one of its throttles backs
-- off or is a pause.
function starts.is_outdated(task, charges)
  for account in pairs(charges) do
    if
      select(2, ledger.closure(account)) == "backing-off"
      or ledger.account(account).options.is_pause
    then
      return true
    end
  end
  for _, account in ipairs(task.rates or NOTHING) do
    charges[account] = nil
  end
  return starts.rates_in(charges) ~= nil
end

-- What so many starts of the task spend, on each of its rates.
local function costs(task, count)
  local cost, each = { [ledger.RATE] = 1000 * count }, {}
  for resource, amount in pairs(task.spec.requests or NOTHING) do
    cost[resource] = amount * count
  end
  for _, account in ipairs(task.rates or NOTHING) do
    each[account] = cost
  end
  return each
end

-- The caller saves the allocation.
function starts.reserve(task, allocation)
  task.rates = starts.rates_in(allocation.held)
  for _, account in ipairs(task.rates or NOTHING) do
    local reserved = { [ledger.RATE] = "1000" }
    for _, kind in ipairs(ledger.account(account).rate.kinds) do
      reserved[kind.reserved_as] = reserved[kind.reserved_as]
        or allocation.held[account][kind.resource]
    end
    allocation.reserved[account], allocation.reserved_at[account] = reserved, call.now
    ledger.add_usage("reserved", { [account] = reserved }, 1)
    task.has_reserved = true
  end
  if task.rates then
    ledger.pace(costs(task, 1))
  end
end

-- The caller saves the allocation.
function starts.unreserve(task, allocation)
  local reserved = allocation.reserved
  ledger.add_usage("reserved", reserved, -1)
  room.freed(reserved)
  allocation.reserved, allocation.reserved_at, task.has_reserved = {}, {}, nil
end

-- A task that was never admitted starts now.
function starts.spend(task)
  ledger.admit(costs(task, 1))
  task.started_at = call.now
end

-- The task has started `count` times since this was last called, the last of them at that time.
function starts.note(task, at, count)
  ledger.spend(costs(task, count), at)
  if task.has_reserved then
    local allocation = allocations.load(task.key)
    starts.unreserve(task, allocation)
    allocations.save(task.key, allocation, not task.by_cycle)
  end
  task.started_at, task.is_settled = at, nil
  stored.save(task)
end

-- A start that is noticed late must not outlast its rate's interval. Returns a lease to suit.
function starts.look_within(task, lease)
  for _, account in ipairs(task.rates) do
    local interval = (ledger.account(account).rate or NOTHING).interval or math.huge
    lease = math.min(lease, math.max(interval / 2, SHORTEST_LOOK_MS))
  end
  return math.floor(lease)
end

return starts
