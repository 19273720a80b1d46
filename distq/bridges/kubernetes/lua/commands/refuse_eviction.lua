-- refuse_eviction: the API server will not evict a pod for now, so its preemptor looks for others.
local call = require("redis.lua.lib.call")
local evictions = require("store.lua.lib.evictions")

local function run(request)
  evictions.refuse(request.key, request.why, call.now + request.left_alone_for)
end

return { run = run }
