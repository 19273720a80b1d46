-- Asking a worker for what only Python can do: see `reconcile` in bridge.py.
local entries = require("queue.lua.lib.entries")
local state = require("queue.lua.lib.state")

return {
  ask = function()
    state.enqueue("Jobs", 2 ^ 31, entries.NEW, "jobs_changed")
  end,
}
