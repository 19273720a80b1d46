-- remind: have the outbox look at these keys in a while. It runs on the outbox's own keys.
-- Request keys, delay (ms)
-- Resent  The earlier timer wins.
-- include queue/lua/state.lua
for _, key in ipairs(request.keys) do
  redis.call("ZADD", K.delayed, "LT", int(now + request.delay), key)
end
wake_leader_by(now + request.delay)
