-- report_health: the reflector says which kinds it cannot watch.
-- Reply  {now, settings = their version, has_other_limits}; or {superseded}, with nothing written
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local health = require("bridges.kubernetes.lua.lib.health")

local LASTS_MS = "120000"

local function run(request)
  if request.fencing_token ~= meta.fields.generation then
    return { superseded = true }
  end
  local earlier, stale = health.reported().stale, {}
  for kind, why in pairs(request.errors) do
    stale[kind] = { since = earlier[kind] and earlier[kind].since or call.now, error = why }
  end
  local text = cjson.encode({ stale = stale, warnings = request.warnings })
  redis.call("SET", K.health, text, "PX", LASTS_MS)
  if request.listed[1] then
    redis.call("SADD", K.listed, unpack(request.listed))
  end
  return {
    now = call.now,
    settings = redis.call("HGET", K.versions, "Settings/distq") or "",
    has_other_limits = meta.fields.has_limits == "1" or meta.fields.has_lost_limits ~= nil,
  }
end

return { run = run }
