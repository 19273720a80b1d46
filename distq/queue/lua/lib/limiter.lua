-- The shared state of a work queue's rate limiter.
--
--   failures  hash  key -> how often it was rate-limited since it was last forgotten
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")

local limiter = {}

-- Count a failure, and return how long the key waits: its own delay, or the wait for the token
-- that it takes from the bucket. The bucket is one number, the time at which it is full again.
function limiter.delay(key, delay, limit)
  redis.call("HINCRBY", K.failures, key, 1)
  if not limit.rate then
    return delay
  end
  local interval_us, now_us = math.ceil(1000000 / limit.rate), call.now * 1000
  local full_us = math.max(meta.number("bucket_full_us"), now_us) + interval_us
  meta.set("bucket_full_us", full_us)
  return math.max(delay, math.ceil((full_us - limit.burst * interval_us - now_us) / 1000))
end

return limiter
