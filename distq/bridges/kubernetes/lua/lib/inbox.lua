-- What the outbox adds to its queue: each pop first adds the keys that the partition has left.
--
--   inbox  zset  key -> when it came
local K = require("keys")
local entries = require("queue.lua.lib.entries")
local hooks = require("queue.lua.lib.hooks")
local state = require("queue.lua.lib.state")

table.insert(hooks.before_pop, function()
  local arrivals = redis.call("ZPOPMIN", K.inbox, 500)
  for i = 1, #arrivals, 2 do
    state.enqueue(arrivals[i], 0, entries.NEW, "added")
  end
  return redis.call("EXISTS", K.inbox) == 1
end)

return {}
