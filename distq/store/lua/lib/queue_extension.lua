-- What a partition adds to its queue.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local hooks = require("queue.lua.lib.hooks")
local state = require("queue.lua.lib.state")
local allocations = require("store.lua.lib.allocations")
local wait_queues = require("store.lua.lib.wait_queues")
local workloads = require("store.lua.lib.workloads")

local CONTROL_LEASE_MS = 3000

local function is_control_key(key)
  local first_part = string.match(key, "^[^/]*")
  for _, control_key in ipairs(hooks.control_keys) do
    if first_part == control_key then
      return true
    end
  end
  return false
end

-- A key that is dead or removed waits for nothing. Otherwise serving its wait queues would run the
-- very cycle that it died of.
local function leave_wait_queues(key)
  local allocation = allocations.load(key)
  if allocation.wait or (allocation.arrival and not next(allocation.held)) then
    wait_queues.set_wait(key, allocation, nil)
    workloads.leave_share(allocation)
    allocations.save(key, allocation)
  end
end

-- Much waits for a control key, so its holder's death must show soon. A worker renews it sooner.
local function shorten_control_leases(keys)
  local deadline = call.now + CONTROL_LEASE_MS
  for _, key in ipairs(keys) do
    if not is_control_key(key) then
      return -- They come first.
    end
    redis.call("ZADD", K.leased, "LT", util.int(deadline), key)
    state.wake_leader_by(deadline)
  end
end

table.insert(hooks.leased, shorten_control_leases)
table.insert(hooks.died, leave_wait_queues)
table.insert(hooks.removed, leave_wait_queues)
table.insert(hooks.control_keys, wait_queues.CONTROL_KEY)

return {}
