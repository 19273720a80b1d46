-- Whether a member of one of the two indexes over the allocations still stands for anything.
-- Each function returns the member's key, and what is wrong with it, if anything.
local allocations = require("store.lua.lib.allocations")
local reservations = require("store.lua.lib.reservations")
local wait_queues = require("waiting.lua.lib.wait_queues")

local indexes = {}

function indexes.check_waiter(member)
  local key = string.match(member, "%S+$")
  local wait = allocations.load(key).wait or {}
  for _, name in ipairs(wait_queues.of_wait(wait)) do
    if wait_queues.member(name, key, wait) == member then
      return key
    end
  end
  return key, "it is in a line that it does not wait in"
end

function indexes.check_reservation(member)
  local cluster, key = string.match(member, "^(%S+) %S+ (%S+)$")
  local allocation = allocations.load(key)
  if allocation.reserved[cluster] and reservations.member(cluster, key, allocation) == member then
    return key
  end
  return key, "it is listed with a reservation on " .. cluster .. " that it does not have"
end

return indexes
