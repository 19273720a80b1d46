-- A task's *route* is all that it takes to admit it: {accounts, demand, tenant, name, pool}.
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local ledger = require("limits.lua.lib.ledger")
local selection = require("limits.lua.lib.selection")
local pools = require("tasks.lua.lib.pools")
local stored = require("tasks.lua.lib.stored")

local NOTHING = {}

local routes = {}

function routes.demand_of(task)
  local demand = { pods = "1000" }
  for resource, amount in pairs(task.spec.requests or NOTHING) do
    demand[resource] = amount ~= "0" and amount or nil
  end
  return demand
end

function routes.has_share(task)
  return ((task.spec.labels or NOTHING)["kueue.x-k8s.io/queue-name"] or "") ~= ""
end

function routes.gang_of(task)
  return task.spec.gang and "Gang/" .. stored.namespace(task) .. "/" .. task.spec.gang.name
end

-- With the throttles' accounts alone. `customer` is the tenant as its label has it.
function routes.under_throttles(task)
  local accounts, customer, is_malformed =
    selection.of(stored.namespace(task), task.spec.labels or NOTHING)
  local is_refused = is_malformed or (meta.fields.require_throttle == "1" and not accounts[1])
  return {
    accounts = accounts,
    demand = routes.demand_of(task),
    customer = customer,
    is_refused = is_refused,
  }
end

function routes.add_pool(route, name, pool)
  route.name, route.pool, route.accounts[#route.accounts + 1] = name, pool, "Pool/" .. name
  ledger.load(route.accounts)
  return route
end

-- It has a `name`, that of its pool, only if no cycle is needed.
function routes.of(task)
  local route, spec = routes.under_throttles(task), task.spec
  if route.is_refused or spec.gang or routes.has_share(task) then
    return route
  end
  local name, pool = pools.only_one_for(spec)
  if name and route.customer and not spec.atFront then
    -- Being served on one pool, or at one priority, costs no turn on another.
    local parts =
      { util.int(spec.priority or 0), util.quote(pool and name or ""), util.quote(route.customer) }
    route.tenant = "~" .. table.concat(parts, ":")
  end
  return name and routes.add_pool(route, name, pool) or route
end

function routes.charges(route)
  local charges = {}
  for _, account in ipairs(route.accounts) do
    charges[account] = route.demand
  end
  return charges
end

return routes
