-- The shared state of a work queue's rate limiter.
--
--   failures  hash  key -> how often it was rate-limited since it was last forgotten

-- Count a failure, and return how long the key waits: its own delay, or the wait for the token
-- that it takes from the bucket. The bucket is one number, the time at which it is full again.
local function rate_limit(key, delay, bucket)
  redis.call("HINCRBY", K.failures, key, 1)
  if not bucket then
    return delay
  end
  local interval_us, now_us = math.ceil(1000000 / bucket.rate), now * 1000
  set_meta("bucket_full_us", math.max(meta_number("bucket_full_us"), now_us) + interval_us)
  local wait_us = meta.bucket_full_us - bucket.burst * interval_us - now_us
  return math.max(delay, math.ceil(wait_us / 1000))
end
