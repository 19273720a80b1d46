-- delay: add keys later. Each has one timer, and the earlier deadline wins.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local bell = require("queue.lua.lib.bell")
local entries = require("queue.lua.lib.entries")
local limiter = require("queue.lua.lib.limiter")
local state = require("queue.lua.lib.state")

local function run(request)
  for _, key in ipairs(request.keys) do
    local delay = request.limit and limiter.delay(key, request.delay, request.limit)
      or request.delay
    if delay <= 0 then
      state.enqueue(key, 0, entries.NEW, "added")
    else
      redis.call("ZADD", K.delayed, "LT", util.int(call.now + delay), key)
      bell.ring_by(call.now + delay)
    end
  end
end

return { run = run }
