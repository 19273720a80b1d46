-- set_unit: change what is known of a unit, and move it if that calls for it.
-- Request unit, cause, and set {field: value}, unset [field], or activate
-- Reply   {activated}
-- include queue/lua/units.lua
set_meta("kind", "binder")
local name, key = request.unit, "u" .. request.unit
local unit, entry = load_unit(name), load_entry(key)
for field, value in pairs(request.set or {}) do
  unit[field] = value
end
for _, field in ipairs(request.unset or {}) do
  unit[field] = nil
end
local activated = request.activate == true and entry ~= nil and entry.state == "waiting"
unit.activated = unit.activated or activated or nil
save_unit(name, unit)
cause = request.cause
reconsider(key, unit.priority)
return { activated = activated }
