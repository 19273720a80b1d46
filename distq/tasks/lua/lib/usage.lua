-- With the setting `fair_usage`, a task adds to its tenant's usage for as long as it runs.
--
-- A task's `usage` is {tenant, per_second, at = until when it has been added}.
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local places = require("waiting.lua.lib.places")
local routes = require("tasks.lua.lib.routes")
local stored = require("tasks.lua.lib.stored")

-- A task counts for so long at once, or else the tenant that has used least would take all that is
-- free. One that asks for none of the resource counts for so much of it.
local AT_LEAST_MS, LEAST_AMOUNT = 100, 0.001

local usage = {}

function usage.begin(task, tenant)
  local resource = meta.fields.fair_usage
  local amount = resource == "time" and 1 or (routes.demand_of(task)[resource] or 0) / 1000
  local per_second = math.max(amount, LEAST_AMOUNT) / routes.weight_of(task)
  task.usage = { tenant = tenant, per_second = per_second, at = call.now + AT_LEAST_MS }
  places.add_usage(tenant, per_second * AT_LEAST_MS / 1000)
end

function usage.catch_up(task)
  local own = task.usage
  if call.now > own.at then
    places.add_usage(own.tenant, own.per_second * (call.now - own.at) / 1000)
    own.at = call.now
    stored.save(task)
  end
end

return usage
