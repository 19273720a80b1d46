-- A *runner* is a bridge's side of a task. It moves the task through lifecycle.lua as it learns
-- what its own system has done, and lifecycle.lua calls these functions of it:
--
--   prepare(task)           The task is due. Make it fit to be delivered.
--   wait(task)              It could not be admitted at once.
--   is_ready(task)          It is about to be admitted. If this is false, `check` is called first.
--   deliver(task, queue, devices)
--                           Hand it over. Returns the length of its lease.
--   may_recall(task)        Whether it has been delivered, and has not started.
--   recall(task)            Take it back unless it has started. Returns whether that was so.
--   cancel(task)            It will never start.
--   check(task)             Its lease is over, or it is to stop. Look at what has become of it.
--   fire(task)              Its timer has come.
--   finish(task, outcome)   It has ended.
--
-- These are for one of its queues, which is {runner, prefix, name}:
--
--   count_workers(queue)    A number that changes when a worker comes or goes. It must be cheap.
--   workers(queue)          Each as {name, queues in its own order, is_live, is_burst, slots}.
--                           It has one slot unless it says otherwise.
--   length(queue)           How much is on it, whoever put it there.
--   whereabouts(queue, key) Whether that task is yet to start, and else the worker that runs it.
--                           A third result says that a worker has taken it, and not started it.
--
-- These are for all of a runner's tasks:
--
--   requeue(key, first)     Hold again one that has ended. Returns whether there is one.
--   amend(key, change)      Pass the spec of one that has ended through `change`. Likewise.
--   survey()                The leader calls this at each tick. Returns when to be called again.
local hooks = require("store.lua.lib.hooks")

local function nothing() end

-- Stands in for the runner of a record that does not decode.
local ABSENT = setmetatable({}, {
  __index = function()
    return nothing
  end,
})

local runners = {}

function runners.of(task)
  local load = hooks.runners[task.runner]
  return load and load() or ABSENT
end

-- Returns when the first of them is to be called again.
function runners.survey()
  local soonest = math.huge
  for _, load in pairs(hooks.runners) do
    soonest = math.min(soonest, load().survey())
  end
  return soonest
end

-- Call a function of each runner, until one returns something true.
function runners.first(name, ...)
  for _, load in pairs(hooks.runners) do
    local result = load()[name](...)
    if result then
      return result
    end
  end
end

return runners
