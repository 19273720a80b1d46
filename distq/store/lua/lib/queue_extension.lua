-- What a partition adds to its queue.
local hooks = require("queue.lua.lib.hooks")
local allocations = require("store.lua.lib.allocations")
local wait_queues = require("store.lua.lib.wait_queues")

-- A key that is dead or removed waits for nothing. Otherwise serving its wait queues would run the
-- very cycle that it died of.
local function leave_wait_queues(key)
  local allocation = allocations.load(key)
  if allocation.wait then
    wait_queues.set_wait(key, allocation, nil)
    allocations.save(key, allocation)
  end
end

table.insert(hooks.died, leave_wait_queues)
table.insert(hooks.removed, leave_wait_queues)
table.insert(hooks.control_keys, wait_queues.CONTROL_KEY)

return {}
