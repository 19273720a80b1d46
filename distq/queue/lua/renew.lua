-- renew: push back the deadlines of leases that have not passed on.
-- Request keys, tokens (beside them), lease (ms)
-- Reply   {lost = [positions in keys, from 0]}
-- Resent  It renews again, which is harmless.
-- include queue/lua/state.lua
local lost = {}
for i, key in ipairs(request.keys) do
  local entry = held_entry(key, request.tokens[i])
  if entry then
    redis.call("ZADD", K.leased, int(now + request.lease), key)
    if entry.note.excused then -- The holder is in touch, so a lapse from now on counts.
      entry.note.excused = nil
      save_entry(key, entry)
    end
  else
    lost[#lost + 1] = i - 1
  end
end
return { lost = lost }
