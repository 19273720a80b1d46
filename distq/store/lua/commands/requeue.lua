-- requeue: give outdated decisions another cycle, and waiters that would fit another look.
-- Reply  for a resync, {attempts = how many processes have begun it, this one included}
local meta = require("redis.lua.lib.meta")
local allocations = require("store.lua.lib.allocations")
local objects = require("store.lua.lib.objects")
local workloads = require("store.lua.lib.workloads")
local wait_queues = require("waiting.lua.lib.wait_queues")

local actions = {}

function actions.serve(outdated, wait)
  if wait then
    wait_queues.activate_all(wait, outdated.cause)
  end
end

function actions.cycle(outdated, wait)
  if not (wait and wait.requested and workloads.cycle_now(outdated.key, outdated.cause)) then
    workloads.recheck(outdated.key, outdated.priority, outdated.cause)
  end
end

local operations = {}

function operations.requeue(request)
  for _, outdated in ipairs(request.keys) do
    if objects.version(outdated.key) == outdated.version then
      actions[outdated.action](outdated, allocations.load(outdated.key).wait)
    end
  end
end

function operations.begin_resync()
  meta.set("resyncs", meta.number("resyncs") + 1)
  return { attempts = meta.fields.resyncs }
end

function operations.move_cursor(request)
  meta.set("cursor", request.position)
  meta.set("resyncs", 0)
end

local function run(request)
  return operations[request.op](request)
end

return { run = run }
