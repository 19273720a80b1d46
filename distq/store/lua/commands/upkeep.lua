-- upkeep: store the coming days of throttles' windows, which only Python can work out.
-- Resent  The same is stored again.
local schedules = require("limits.lua.lib.schedules")
local objects = require("store.lua.lib.objects")

local function run(request)
  for _, renewal in ipairs(request.renewals) do
    if objects.version(renewal.key) == renewal.version then
      schedules.set(renewal.key, renewal.account)
    end
  end
end

return { run = run }
