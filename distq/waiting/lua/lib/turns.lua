-- How far back a tenant goes when it is served, if that is not simply to the end.
--
--   turns_used  hash  tenant -> how many of the turns that its weight gives it in a row it has had
--   turn_usage  zset  tenant -> log2 of its usage, in which what is a half-life newer counts double
--
-- With the setting `fair_usage`, a tenant's turn is its usage, and comes after every arrival. All
-- usage fades at the same pace, so the order changes only when a tenant uses more.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")

local HALF_LIFE_MS, HALF_LIVES_KEPT, LN2 = 3600000, 32, math.log(2)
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

local function usage_of(tenant)
  return tonumber(redis.call("ZSCORE", K.turn_usage, tenant)) or 0
end

function turns.by_usage(tenant)
  return AFTER_ALL_ARRIVALS + math.floor(usage_of(tenant) * PRECISION)
end

function turns.add_usage(tenant, amount)
  local now = call.now / HALF_LIFE_MS
  local old, more = usage_of(tenant), now + math.log(amount) / LN2
  local sum = math.max(old, more) + math.log(1 + 2 ^ -math.abs(old - more)) / LN2
  if redis.call("ZADD", K.turn_usage, string.format("%.17g", sum), tenant) == 1 then
    local faded =
      redis.call("ZRANGEBYSCORE", K.turn_usage, "0", util.int(now - HALF_LIVES_KEPT), "LIMIT", 0, 2)
    util.call_with_all("ZREM", K.turn_usage, faded)
  end
end

return turns
