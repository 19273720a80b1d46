-- What running work learns from the service that it calls: its true cost, or that it must back off.
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local ledger = require("limits.lua.lib.ledger")
local rate = require("limits.lua.lib.rate")
local room = require("waiting.lua.lib.room")

local NOTHING = {}

local feedback = {}

-- Work that spent its `estimate` on these accounts `at` a time has had this `cost`. A resource that
-- the cost leaves out keeps its estimate.
function feedback.settle(accounts, at, estimate, cost)
  local more, refunded = {}, {}
  for resource, amount in pairs(cost) do
    more[resource] = amount - (estimate[resource] or 0)
  end
  for _, name in ipairs(accounts) do
    if ledger.account(name).rate then
      rate.correct(ledger.account(name), more, at)
      for _, amount in pairs(more) do
        refunded[name] = refunded[name] or amount < 0 or nil
      end
    end
  end
  room.freed(refunded)
end

-- Returns {was_settled}; or, with nothing written, the partition's names to vet the cost by.
function feedback.settle_task(task, cost, is_vetted)
  local estimate = task.spec.requests or NOTHING
  for resource in pairs(is_vetted and NOTHING or cost) do
    if not estimate[resource] then
      return require("limits.lua.lib.names").report()
    end
  end
  if task.is_settled then
    return { was_settled = true }
  elseif task.started_at then -- Otherwise it is under no rate.
    feedback.settle(task.rates, task.started_at, estimate, cost)
    task.is_settled = true
  end
  task.cost = cost
  require("tasks.lua.lib.stored").save(task)
end

local function is_meant(account, throttle)
  local key = account.owner or account.name
  if rate.is_share(account) or not string.find(key, "^%a*Throttle/") then
    return false
  end
  return throttle and (throttle == key or throttle == string.match(key, "[^/]*$"))
    or not throttle and account.rate ~= nil
end

-- Close those of these accounts that belong to the `throttle`, or without one those that have a
-- rate. Returns whether there was any.
function feedback.back_off(accounts, length, throttle)
  local has_any = false
  for _, name in ipairs(accounts) do
    local account = ledger.account(name)
    if is_meant(account, throttle) then
      has_any = true
      if rate.close(account, call.now + length) and meta.fields.listed_tasks then
        require("tasks.lua.lib.review").begin({}) -- It takes back what has yet to start.
      end
    end
  end
  return has_any
end

return feedback
