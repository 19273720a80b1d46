-- read_health: what health.lua has.
-- Reply  {stale, warnings, listed}
local K = require("keys")
local health = require("bridges.kubernetes.lua.lib.health")

local function run()
  local reply = health.read()
  reply.listed = redis.call("SMEMBERS", K.listed)
  return reply
end

return { run = run }
