-- isolate: a key's cycle does not return. Make the key dead, wherever it is, so that no other
-- process runs that cycle. If it has changed since, it may be sound now, and is left alone.
local entries = require("queue.lua.lib.entries")
local state = require("queue.lua.lib.state")
local objects = require("store.lua.lib.objects")

local function run(request)
  for key, version in pairs(request.versions) do
    if objects.version(key) ~= version then
      return
    end
  end
  local entry = entries.load(request.key) or entries.new(request.priority, entries.RECHECK)
  entry.lapses = 0 -- There is none to forgive.
  state.make_dead(request.key, entry, "stalled", request.reason)
end

return { run = run }
