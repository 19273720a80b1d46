-- set_paused: stop handing out keys, or start again.
-- Reply  {more = send it again}
local K = require("keys")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local hooks = require("queue.lua.lib.hooks")

local function run(request)
  local has_changed, more = (meta.fields.paused == "1") ~= request.paused, false
  meta.set("paused", request.paused and "1" or "0")
  if meta.fields.has_lost_limits and not request.paused then
    meta.set("has_lost_limits", nil)
    meta.set("has_limits", meta.fields.has_limits or "settings") -- Whatever it has now is meant.
  end
  util.notify(K.marker)
  for _, paused in ipairs(hooks.paused) do
    more = paused(has_changed) or more
  end
  return { more = more }
end

return { run = run }
