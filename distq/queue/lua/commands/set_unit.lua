-- set_unit: change what is known of a unit, and move it if that calls for it.
-- Reply  {activated}
local meta = require("redis.lua.lib.meta")
local entries = require("queue.lua.lib.entries")
local units = require("queue.lua.lib.units")

local function run(request)
  meta.set("kind", "binder")
  local name, key = request.unit, "u" .. request.unit
  local unit, entry = units.load(name), entries.load(key)
  for field, value in pairs(request.set or {}) do
    unit[field] = value
  end
  for _, field in ipairs(request.unset or {}) do
    unit[field] = nil
  end
  local activated = request.activate == true and entry ~= nil and entry.state == "waiting"
  unit.activated = unit.activated or activated or nil
  units.save(name, unit)
  units.reconsider(key, request.cause, unit.priority)
  return { activated = activated }
end

return { run = run }
