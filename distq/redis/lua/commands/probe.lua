-- probe: succeeds if dispatch.lua's checks do: of the format, and that Redis would take new work.
-- Reply   {has_lost_limits, lost_replicas = how many in the last day, replicas = their addresses,
--         connected_replicas, has_lost_call = the call that the request asks after is unknown}
-- Resent  It has no effect.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local replicas = require("redis.lua.lib.replicas")
local server = require("redis.lua.lib.server")

local function is_known(caller, number)
  return tonumber(string.match(redis.call("HGET", K.calls, caller) or "0", "^%d+")) >= number
end

local function run(request)
  return {
    has_lost_limits = meta.fields.has_lost_limits ~= nil
      or (call.envelope.knows_limits == true and not meta.fields.has_limits),
    lost_replicas = replicas.lost(),
    replicas = meta.fields.replica_addresses or "",
    connected_replicas = tonumber(server.field("replication", "connected_slaves") or 0),
    has_lost_call = request.after and not is_known(unpack(request.after)),
  }
end

return { run = run }
