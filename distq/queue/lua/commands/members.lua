-- members: put members in a unit, or each on its own; or take them out.
local meta = require("redis.lua.lib.meta")
local entries = require("queue.lua.lib.entries")
local state = require("queue.lua.lib.state")
local units = require("queue.lua.lib.units")

local function leave(member, membership)
  if membership then
    units.remove_member(member, membership.key, membership.sequence)
    units.reconsider(membership.key, "member_deleted")
  end
end

local function join(member, key, name, priority)
  units.add_member(member, key, name)
  local entry = entries.load(key)
  if not entry or entry.state == "leased" or entry.state == "dead" or not units.name_of(key) then
    state.enqueue(key, priority, entries.NEW, "added")
  else
    units.reconsider(key, "added")
  end
end

local operations = {}

function operations.add_members(request)
  local name = request.unit
  local unit = name and units.load(name) or {}
  local priority = unit.priority or request.priority
  for _, member in ipairs(request.members) do
    local membership = units.membership(member)
    if membership and membership.unit == name then
      local entry = entries.load(membership.key)
      if request.rerun and (entry.state == "leased" or entry.state == "dead") then
        units.remove_member(member, membership.key, membership.sequence)
        join(member, membership.key, name, priority)
      elseif not name then
        units.reconsider(membership.key, "added", priority)
      end
    else
      leave(member, membership)
      local together = name and unit.status ~= units.SCHEDULED
      join(member, together and "u" .. name or "m" .. member, name, priority)
    end
  end
end

function operations.remove_member(request)
  leave(request.member, units.membership(request.member))
end

local function run(request)
  meta.set("kind", "binder")
  operations[request.op](request)
end

return { run = run }
