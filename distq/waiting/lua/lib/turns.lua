-- How far back a tenant goes when it is served, if that is not simply to the end.
--
--   turns_used  hash  tenant -> how many of the turns that its weight gives it in a row it has had
--
-- With the setting `fair_usage`, a tenant's turn is its usage, and comes after every arrival.
local K = require("keys")
local util = require("redis.lua.lib.util")
local past_usage = require("limits.lua.lib.past_usage")

local AFTER_ALL_ARRIVALS, PRECISION = 2 ^ 46, 2 ^ 24

local turns = {}

-- Count a turn, or with -1 take one back. Returns whether the tenant has had all of this round's.
function turns.count(tenant, weight, change)
  local used = ((tonumber(redis.call("HGET", K.turns_used, tenant)) or 0) + change) % weight
  util.write_hash(K.turns_used, { [tenant] = used > 0 and used })
  return used == 0
end

function turns.forget(tenant)
  redis.call("HDEL", K.turns_used, tenant)
end

function turns.by_usage(tenant)
  return AFTER_ALL_ARRIVALS + math.floor(past_usage.score(tenant) * PRECISION)
end

return turns
