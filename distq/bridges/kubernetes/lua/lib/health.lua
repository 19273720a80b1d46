-- How current the partition's copy of the API server is, by the reflector's word.
--
--   listed  set     the kinds that have ever been listed whole
--   health  string  {stale = {kind: {since, error}}, warnings}, as JSON. It expires unless the
--                   reflector renews it.
local K = require("keys")
local meta = require("redis.lua.lib.meta")

local health = {}

function health.reported()
  return cjson.decode(redis.call("GET", K.health) or '{"stale": {}, "warnings": []}')
end

function health.read()
  local reported = health.reported()
  if meta.fields.bridge and redis.call("EXISTS", K.out_leader) == 0 then
    reported.stale.all = { error = "no replica is watching the API server" }
  elseif meta.fields.bridge and meta.fields.generation == "" then
    reported.stale.all = { error = "the API server is yet to be listed" }
  end
  return reported
end

return health
