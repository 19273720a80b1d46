-- recount: correct allocations after a change to what throttles select, or for a repair.
-- Reply   {head}; nothing if there is no point in going on
-- Resent  The same charges are set again.
--
-- A key whose version has changed is skipped: whoever changed it charged it under this epoch.
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local allocations = require("store.lua.lib.allocations")
local epoch = require("store.lua.lib.epoch")
local hooks = require("store.lua.lib.hooks")
local log = require("store.lua.lib.log")
local objects = require("store.lua.lib.objects")
local room = require("waiting.lua.lib.room")

local function run(request)
  local is_needed = request.repairs or not epoch.is_counted()
  if request.epoch ~= epoch.current() or not is_needed or not log.has(request.after) then
    return
  end
  log.begin(request.nonce)
  for _, correction in ipairs(request.corrections) do
    if correction.version == objects.version(correction.key) then
      local allocation = allocations.load(correction.key)
      room.set_held(allocation, correction.charges)
      allocations.save(correction.key, allocation)
    end
  end
  if request.last then
    meta.set("counted", request.epoch)
    hooks.call("recounting")
  end
  call.flush()
  return { head = log.head() }
end

return { run = run }
