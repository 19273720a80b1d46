-- end_leases: end leases, all in the same way. A lease that has passed on changes nothing.
-- Reply  {lost = [positions in keys, from 0]}
local call = require("redis.lua.lib.call")
local entries = require("queue.lua.lib.entries")
local leases = require("queue.lua.lib.leases")
local limiter = require("queue.lua.lib.limiter")

local function run(request)
  local lost, ending = {}, request.ending
  if ending.to == "done" then
    return { lost = leases.finish(request.keys, request.tokens) }
  end
  ending.at = call.now
  for i, key in ipairs(request.keys) do
    local entry = entries.held(key, request.tokens[i])
    if not entry then
      lost[#lost + 1] = i - 1
    elseif request.deferred then
      entry.note.deferred = entry.note.deferred or ending
      entries.save(key, entry)
    else
      if request.limit then
        ending.backoff = limiter.delay(key, ending.backoff, request.limit)
      end
      leases.close(key, entry, ending)
    end
  end
  return { lost = lost }
end

return { run = run }
