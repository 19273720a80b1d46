-- set_paused: stop handing out keys, or start again.
local K = require("keys")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")

local function run(request)
  meta.set("paused", request.paused and "1" or "0")
  util.notify(K.marker)
end

return { run = run }
