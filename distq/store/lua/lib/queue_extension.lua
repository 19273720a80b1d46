-- What a partition adds to its queue, and to the hooks that tell of freed room.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local queue_hooks = require("queue.lua.lib.hooks")
local hooks = require("store.lua.lib.hooks")

local CONTROL_LEASE_MS = 3000

-- A key that is dead or removed waits for nothing. Otherwise serving its wait queues would run the
-- very cycle that it died of.
local function leave_wait_queues(key)
  local allocations = require("store.lua.lib.allocations")
  local allocation = allocations.load(key)
  if allocation.wait or (allocation.arrival and not next(allocation.held)) then
    require("waiting.lua.lib.wait_queues").set_wait(key, allocation, nil)
    require("store.lua.lib.workloads").leave_share(allocation)
    allocations.save(key, allocation)
  end
end

table.insert(queue_hooks.died, leave_wait_queues)
table.insert(queue_hooks.removed, leave_wait_queues)
table.insert(queue_hooks.control_keys, "Line")

-- Much waits for a control key, so its holder's death must show soon. A worker renews it sooner.
table.insert(queue_hooks.leased, function(keys)
  local deadline, control_keys = call.now + CONTROL_LEASE_MS, {}
  for _, name in ipairs(queue_hooks.control_keys) do
    control_keys[name] = true
  end
  for _, key in ipairs(keys) do
    if not control_keys[string.match(key, "^[^/]*")] then
      return -- Control keys come first.
    end
    redis.call("ZADD", K.leased, "LT", util.int(deadline), key)
    require("queue.lua.lib.bell").ring_by(deadline)
  end
end)

table.insert(hooks.freed, function(account)
  if require("waiting.lua.lib.room").has_cycle_waiters() then
    require("waiting.lua.lib.wait_queues").freed(account)
  end
end)

table.insert(hooks.raised, function(account)
  require("waiting.lua.lib.wait_queues").raised(account)
end)

return {}
