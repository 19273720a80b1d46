-- A task's *route* is all that it takes to admit it: {accounts, demand, tenant, name, pool,
-- queue, exemptions}. Its `accounts` are those that could keep it waiting.
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local ledger = require("limits.lua.lib.ledger")
local selection = require("limits.lua.lib.selection")
local slots = require("limits.lua.lib.slots")
local pools = require("tasks.lua.lib.pools")
local queues = require("tasks.lua.lib.queues")
local stored = require("tasks.lua.lib.stored")

local NOTHING = {}

local routes = { NO_POOL = "~permit" }

function routes.demand_of(task)
  local demand = { pods = "1000" }
  for resource, amount in pairs(task.spec.requests or NOTHING) do
    demand[resource] = amount ~= "0" and amount or nil
  end
  return demand
end

-- The key of the LocalQueue that it names, if any.
function routes.share_of(task)
  local name = (task.spec.labels or NOTHING)["kueue.x-k8s.io/queue-name"] or ""
  return name ~= "" and "LocalQueue/" .. stored.namespace(task) .. "/" .. name or nil
end

function routes.gang_of(task)
  return task.spec.gang and "Gang/" .. stored.namespace(task) .. "/" .. task.spec.gang.name
end

-- With the throttles' accounts alone. `customer` is the tenant as its label has it.
function routes.under_throttles(task)
  local accounts, customer, is_malformed, fair_by =
    selection.of(stored.namespace(task), task.spec.labels or NOTHING)
  local is_unthrottled = meta.fields.require_throttle == "1"
  for _, name in ipairs(is_unthrottled and accounts or NOTHING) do
    is_unthrottled = is_unthrottled and ledger.account(name).options.is_pause
  end
  return {
    accounts = accounts,
    demand = routes.demand_of(task),
    customer = customer,
    fair_by = fair_by,
    is_unthrottled = is_unthrottled,
    is_refused = is_malformed or is_unthrottled,
  }
end

function routes.weight_of(task)
  local route = meta.fields.has_tenants and routes.under_throttles(task)
  return route
      and route.customer
      and require("limits.lua.lib.tenants").weight(route.fair_by, route.customer)
    or 1
end

function routes.has_fair_usage()
  return (meta.fields.fair_usage or "") ~= ""
end

local function add_pool(route, task, name, pool)
  local spec = task.spec
  if route.customer and not spec.atFront then
    -- Being served on one pool, or at one priority, costs no turn on another.
    local parts =
      { util.int(spec.priority or 0), util.quote(pool and name or ""), util.quote(route.customer) }
    parts[2] = routes.has_fair_usage() and parts[2] .. "@" or parts[2] -- See turns.lua.
    route.tenant = "~" .. table.concat(parts, ":")
  end
  route.name, route.pool = name, pool
  route.queue = not task.caller and queues.account(task, (pool or spec).queue) or nil
  -- A place in the tree needs some account.
  route.accounts[#route.accounts + 1] = (pool or not (route.queue or route.accounts[1]))
      and "Pool/" .. name
    or nil
  route.accounts[#route.accounts + 1] = route.queue
  return route
end

-- It has a `name`, that of its pool, only if no cycle is needed.
function routes.of(task)
  local route, spec = routes.under_throttles(task), task.spec
  if route.is_refused or spec.gang or routes.share_of(task) then
    return route
  end
  local name, pool = pools.only_one_for(spec)
  if name then
    ledger.load(add_pool(route, task, name, pool).accounts)
    route.exemptions = task.within and require("tasks.lua.lib.loans").borrow(task, route)
  end
  return route
end

-- A task that is behind waits in the tree, even if it will need a cycle: see sequences.lua.
function routes.behind(task, route)
  route.name, route.exemptions = route.name or task.spec.queue or "-", { "@behind" }
  return route
end

-- For a task that a cycle has admitted, and that lacks only a worker. Nil if its pool is gone.
function routes.to_worker(task)
  local pool = pools.named(task.pool)
  if pool or task.spec.queue then
    local route = add_pool(routes.under_throttles(task), task, task.pool, pool)
    return { accounts = { route.queue }, queue = route.queue, tenant = route.tenant, demand = {} }
  end
end

-- The account that could never give the task a resource that it requests, and that resource. A
-- limit of no tasks at all is a pause. ledger.lua explains `only`.
function routes.too_large(task, route, only)
  for _, name in ipairs(task.spec.requests and route.accounts or NOTHING) do
    local resource = ledger.fits_at_no_time(name, task.spec.requests, only)
    if resource then
      return name, resource
    end
  end
end

function routes.charges(route)
  local charges = {}
  for _, account in ipairs(route.accounts) do
    charges[account] = not slots.is_queue(account) and route.demand or nil
  end
  if route.name then
    charges["Pool/" .. route.name] = route.name ~= routes.NO_POOL and route.demand or nil
  end
  return charges
end

-- What a task that has room is to hold, by the present policies.
function routes.held_by(task)
  local route = routes.under_throttles(task)
  route.name = task.pool
  local charges = routes.charges(route)
  ledger.load(util.keys(charges))
  return task.is_vacated and routes.without_slot(charges, task) or charges
end

function routes.without_slot(charges, task)
  local rest, account = {}, "Pool/" .. task.pool
  for name, amounts in pairs(charges) do
    rest[name] = amounts
  end
  rest[account] = routes.demand_of(task)
  rest[account].pods = nil
  rest[account] = util.or_nil(rest[account])
  return rest
end

return routes
