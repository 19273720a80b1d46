-- upkeep: store what only Python can work out from the throttles.
-- Resent  The same is stored again.
local K = require("keys")
local epoch = require("store.lua.lib.epoch")
local ledger = require("store.lua.lib.ledger")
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

-- Reply  {keys}, of the throttles whose limits the first release wrote. It stored no type.
function operations.find_outdated(request)
  local keys = {}
  for _, key in ipairs(request.keys) do
    local schedule = redis.call("HGET", K.limits, key)
    local decodes, steps = pcall(cjson.decode, schedule or "")
    if not ledger.HAS_OPTIONS or (decodes and not steps[1][3]) then
      keys[#keys + 1] = key
    end
  end
  return { keys = keys }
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
