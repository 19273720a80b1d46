-- revoke: take back a decision that the API server refuses, and try it again later.
-- Reply  {revoked}
--
-- It takes the outbox's lease. Without that, another replica may be lifting the gate this moment.
local K = require("keys")
local call = require("redis.lua.lib.call")
local entries = require("queue.lua.lib.entries")
local state = require("queue.lua.lib.state")
local allocations = require("store.lua.lib.allocations")
local epoch = require("store.lua.lib.epoch")
local log = require("store.lua.lib.log")
local objects = require("store.lua.lib.objects")
local reservations = require("store.lua.lib.reservations")
local room = require("waiting.lua.lib.room")

local function run(request)
  local key = request.key
  local lease = entries.decode(redis.call("HGET", K.out_entries, key))
  if not lease or lease.token ~= request.token or objects.version(key) ~= request.version then
    return { revoked = false }
  end
  if next(request.charges) and request.epoch ~= epoch.current() then
    return { revoked = false }
  end
  log.begin(request.nonce)
  local allocation = allocations.load(key)
  room.set_held(allocation, request.charges)
  for cluster, most in pairs(request.unreserve) do
    reservations.unreserve(key, allocation, cluster, most)
  end
  allocations.save(key, allocation)
  objects.set_decision(key, call.blob(request.decision))
  redis.call("HDEL", K.doubts, key)
  if not entries.load(key) then
    local ending = { backoff = request.timeout, timeout = request.timeout }
    state.make_parked(
      key,
      entries.new(request.priority, entries.RECHECK),
      "delivery_failed",
      ending
    )
  end
  return { revoked = true }
end

return { run = run }
