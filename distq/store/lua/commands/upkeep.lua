-- upkeep: store what only Python can work out from the throttles.
-- Resent  The same is stored again.
local epoch = require("store.lua.lib.epoch")
local limits = require("store.lua.lib.limits")
local objects = require("store.lua.lib.objects")
local selectors = require("store.lua.lib.selectors")

local operations = {}

function operations.renew_limits(request)
  for _, renewal in ipairs(request.renewals) do
    if objects.version(renewal.key) == renewal.version then
      limits.set(renewal.key, renewal.account)
    end
  end
end

-- Reply  {stored}; nothing if the throttles have changed, or a call before this one was lost
function operations.index_selectors(request)
  local is_lost = request.earlier and not selectors.has(request.earlier)
  if request.epoch ~= epoch.current() or is_lost then
    return
  end
  selectors.update(nil, request.members)
  if request.last then
    selectors.mark_complete()
  end
  return { stored = true }
end

local function run(request)
  return operations[request.op](request)
end

return { run = run }
