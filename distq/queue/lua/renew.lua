-- renew: push back the deadlines of leases that have not passed on.
-- Request leases [[key, token]], lease (ms)
-- Reply   {lost = [positions in leases, from 0]}
-- Resent  It renews again, which is harmless.
-- include queue/lua/state.lua
local lost = {}
for i, lease in ipairs(request.leases) do
  if held_entry(lease[1], lease[2]) then
    redis.call("ZADD", K.leased, int(now + request.lease), lease[1])
  else
    lost[#lost + 1] = i - 1
  end
end
return { lost = lost }
