-- Where a bridge's Lua joins the store. Each hook is a list of functions.
local hooks = {
  -- (key, destination) A decision that names somewhere to take the workload was stored.
  admitted = {},
  -- (key) What would be reported about the key has changed.
  changed = {},
  -- (key) Somebody deletes the object. Returns true to keep it for now, with all that it holds:
  -- the bridge will call `workloads.remove` once the work has really ended.
  deleting = {},
  -- (key) It is a victim. Returns true if the bridge begins to stop it, and cannot go back on that.
  evicting = {},
  -- (backlog) Adds to its counts `due` and `undelivered`, and may set `stale`.
  backlog = {},
  -- Not functions, but {command, key, check}. The audit scans the key with that command, and calls
  -- check(field, report).
  audits = {},
}

function hooks.emit(key)
  for _, changed in ipairs(hooks.changed) do
    changed(key)
  end
end

return hooks
