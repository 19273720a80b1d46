-- The tasks that have not ended. They are read once, and written when the call is flushed.
--
--   tasks  hash  key -> as JSON:
--     spec, runner      as it was submitted: see `task_spec` in profiles/jobs/api.py
--     state             see states.lua
--     arrival, since    its sequence number and the time, from when it was held
--     timer             while it is deferred for a time: see timers.lua
--     place             while it is in the tree: see waiting/lua/lib/places.lua
--     by_cycle          a worker decides it, and it has an object for that: see cycles.lua
--     listed            readers of the partition see it, although it has no object
--     pool, queue       the name that it is charged to, and where its runner has it
--     rates             its accounts that have one, with `has_reserved`, `started_at` and
--                       `is_settled`: see starts.lua
--     turn              what its tenant's turn was, until it starts
--     sequence          its place under ordered throttles, and `is_behind`: see sequences.lua
--     backlogs, usage   see backlogs.lua and usage.lua
--     is_vacated        its worker seems to be gone
--     devices           its fields in devices.lua
--     stop              why it is stopping: deleted, gang or preempted, and `stop_at` since when
--     caller            the process that runs it itself, so that it needs no queue and no worker
--     within            the task that it runs in: see loans.lua
--     outside           it started without being admitted
--     description       what it calls, for people, unless its runner has a record of that
--     error             why its last step failed
--   history.lua lists those that are for its record. Its runner keeps fields of its own there too.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local log = require("store.lua.lib.log")

local stored = {}
local loaded, unsaved

call.on_start(function()
  loaded, unsaved = {}, {}
end)

-- A record that does not decode is taken for a task that can only be deleted.
function stored.decode(key, text)
  if loaded[key] == nil then
    local decodes, task = pcall(cjson.decode, text or "false")
    if text and not (decodes and type(task) == "table" and task.spec and task.state) then
      task = { spec = {}, state = "stopping", listed = true, error = "its record does not decode" }
    end
    loaded[key] = task
    if task then
      task.key = key
    end
  end
  return loaded[key] or nil
end

function stored.load(key)
  return stored.decode(key, loaded[key] == nil and redis.call("HGET", K.tasks, key))
end

function stored.save(task)
  loaded[task.key], unsaved[task.key] = task.state ~= "ended" and task, false
end

-- Have readers see a task that has no object, as it is now; or with false, no longer.
function stored.list(task, is_listed)
  if is_listed then
    log.begin_anyway()
    redis.call("HSET", K.versions, task.key, "t" .. log.nonce)
  elseif task.listed then
    redis.call("HDEL", K.versions, task.key)
  else
    return
  end
  local count = meta.number("listed_tasks") + (is_listed and 1 or 0) - (task.listed and 1 or 0)
  meta.set("listed_tasks", count > 0 and count or nil)
  log.add(task.key, is_listed and "put" or "removed", true)
  task.listed = is_listed or nil
end

function stored.namespace(task)
  return string.match(task.key, "/([^/]*)")
end

call.on_flush(function()
  for key in pairs(unsaved) do
    local task = loaded[key]
    if task then
      task.key = nil
      unsaved[key], task.key = cjson.encode(task), key
    end
  end
  util.write_hash(K.tasks, unsaved)
  unsaved = {}
end)

return stored
