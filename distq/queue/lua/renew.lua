-- renew: push back the deadlines of leases that have not passed on.
-- Request keys, tokens (beside them), lease (ms)
-- Reply   {lost = [positions in keys, from 0]}
-- Resent  It renews again, which is harmless.
-- include queue/lua/state.lua
local lost = {}
for i, key in ipairs(request.keys) do
  if held_entry(key, request.tokens[i]) then
    redis.call("ZADD", K.leased, int(now + request.lease), key)
  else
    lost[#lost + 1] = i - 1
  end
end
return { lost = lost }
