-- What each tenant, and each LocalQueue that is admitted by usage, has used of late.
--
--   turn_usage  zset  name -> log2 of its usage, in which what is a half-life newer counts double
--
-- All usage fades at the same pace, so the order changes only when somebody uses more.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")

local HALF_LIFE_MS, HALF_LIVES_KEPT, LN2 = 3600000, 32, math.log(2)

local past_usage = {}

function past_usage.score(name)
  return tonumber(redis.call("ZSCORE", K.turn_usage, name)) or 0
end

-- In unit-seconds, as they count now.
function past_usage.of(name)
  local score = past_usage.score(name)
  return score > 0 and 2 ^ (score - call.now / HALF_LIFE_MS) or 0
end

-- What it counts for now, to have held one unit ever since then.
function past_usage.since(at)
  return HALF_LIFE_MS / 1000 / LN2 * (1 - 2 ^ ((at - call.now) / HALF_LIFE_MS))
end

function past_usage.add(name, amount)
  local now = call.now / HALF_LIFE_MS
  local old, more = past_usage.score(name), now + math.log(amount) / LN2
  local sum = math.max(old, more) + math.log(1 + 2 ^ -math.abs(old - more)) / LN2
  if redis.call("ZADD", K.turn_usage, string.format("%.17g", sum), name) == 1 then
    local faded =
      redis.call("ZRANGEBYSCORE", K.turn_usage, "0", util.int(now - HALF_LIVES_KEPT), "LIMIT", 0, 2)
    util.call_with_all("ZREM", K.turn_usage, faded)
  end
end

return past_usage
