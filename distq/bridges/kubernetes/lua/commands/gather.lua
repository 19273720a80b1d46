-- gather: the rows of keys that are to be synced, and of their observed decisions.
-- Reply  {due = [the keys that are due for a cycle, whose commit will ask for another sync]}
local entries = require("queue.lua.lib.entries")
local objects = require("store.lua.lib.objects")
local rows = require("store.lua.lib.rows")

local function run(request)
  local keys, due = {}, {}
  for _, key in ipairs(request.keys) do
    keys[#keys + 1] = key
    for _, observed in ipairs(objects.in_group(key)) do
      keys[#keys + 1] = observed
    end
    local entry = entries.load(key)
    if entry and entry.state ~= "parked" and entry.state ~= "dead" then
      due[#due + 1] = key
    end
  end
  rows.attach(keys)
  return { due = due }
end

return { run = run }
