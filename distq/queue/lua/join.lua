-- join: put members in a unit, or each on its own; or take them out.
-- Request members, and unit (optional), priority (for those on their own), again (a member that
--         is leased runs once more); or members and leave
-- include queue/lua/units.lua
set_meta("kind", "binder")
local name = request.unit
local unit = name and load_unit(name) or {}
local priority = unit.priority or request.priority or 0

local function leave(member, home)
  unlist_member(member, home.key, home.tick)
  cause = "member_deleted"
  reconsider(home.key)
  cause = "added"
end

local function join(member, key)
  list_member(member, key, name)
  local entry = load_entry(key)
  if not entry or entry.state == "leased" or entry.state == "dead" or not unit_of(key) then
    enqueue(key, priority, NEW)
  else
    reconsider(key)
  end
end

for _, member in ipairs(request.members) do
  local home = load_home(member)
  if home and not request.leave and home.unit == name then
    local entry = load_entry(home.key)
    if request.again and (entry.state == "leased" or entry.state == "dead") then
      unlist_member(member, home.key, home.tick)
      join(member, home.key)
    elseif not name then
      reconsider(home.key, priority)
    end
  else
    if home then
      leave(member, home)
    end
    if not request.leave then
      join(member, name and unit.status ~= SCHEDULED and "u" .. name or "m" .. member)
    end
  end
end
