-- What the bridge to RQ adds to a partition's scripts.
local queue_hooks = require("queue.lua.lib.hooks")
local hooks = require("store.lua.lib.hooks")

table.insert(queue_hooks.control_keys, "Jobs")

function hooks.runners.rq()
  return require("bridges.rq.lua.lib.runner")
end

return {}
