-- renew: push back the deadlines of leases that have not passed on.
-- Reply   {lost = [positions in keys, from 0]}
-- Resent  It renews again, which is harmless.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")

local function run(request)
  local lost = {}
  for i, key in ipairs(request.keys) do
    local entry = entries.held(key, request.tokens[i])
    if entry then
      redis.call("ZADD", K.leased, util.int(call.now + request.lease), key)
      if entry.note.forgiven then -- The holder is in touch, so a lapse from now on counts.
        entry.note.forgiven = nil
        entries.save(key, entry)
      end
    else
      lost[#lost + 1] = i - 1
    end
  end
  return { lost = lost }
end

return { run = run }
