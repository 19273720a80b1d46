-- delay: add a key later. It has one timer, and the earlier deadline wins.
-- Request key, delay (ms), limited (count a failure and ask the bucket), bucket {rate, burst}
-- include queue/lua/state.lua
-- include queue/lua/limiter.lua
local delay = request.delay
if request.limited then
  delay = rate_limit(request.key, delay, request.bucket)
end
if delay <= 0 then
  enqueue(request.key, 0, NEW)
else
  redis.call("ZADD", K.delayed, "LT", int(now + delay), request.key)
  wake_leader_by(now + delay)
end
