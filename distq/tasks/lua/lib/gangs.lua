-- Tasks that start together, and of which none goes on once another has failed. A gang's members
-- are its group in objects.lua, in whatever state they are.
local objects = require("store.lua.lib.objects")
local leases = require("tasks.lua.lib.leases")
local routes = require("tasks.lua.lib.routes")
local states = require("tasks.lua.lib.states")
local stored = require("tasks.lua.lib.stored")

local gangs = {}

function gangs.join(task)
  objects.add_to_group(routes.gang_of(task), task.key)
end

-- The task's gang, or the task alone if it has none.
function gangs.members(task)
  local members = {}
  for _, key in ipairs(task.spec.gang and objects.in_group(routes.gang_of(task)) or { task.key }) do
    members[#members + 1] = stored.load(key)
  end
  return members
end

-- A name may serve wave after wave. A member that had started is not of the wave that is still
-- deferred, and one that had not is not of the wave that runs.
function gangs.stop_others(task, had_room)
  for _, other in ipairs(gangs.members(task)) do
    local is_of_wave = other.state == "held" or states.has_room(other) == had_room
    if
      other.key ~= task.key
      and is_of_wave
      and other.state ~= "ended"
      and other.stop ~= "deleted"
    then
      if other.stop ~= "gang" then
        leases.isolating(other, require("tasks.lua.lib.lifecycle").stop, "gang")
      end
    end
  end
end

function gangs.leave(task, has_failed, had_room)
  objects.remove_from_group(routes.gang_of(task), task.key)
  if has_failed then
    gangs.stop_others(task, had_room)
  end
end

return gangs
