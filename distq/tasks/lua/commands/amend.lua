-- amend: what a user's call does to tasks, other than submitting them.
-- Reply  {done = [the keys that there was something to do for], reached = how many keys it got to,
--        more = tasks are yet to be reviewed or served}
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local objects = require("store.lua.lib.objects")
local lifecycle = require("tasks.lua.lib.lifecycle")
local runners = require("tasks.lua.lib.runners")
local stored = require("tasks.lua.lib.stored")

local operations = {}

function operations.cancel(request, key, task)
  if task then
    task.leaves_no_record = request.is_memory_full
    lifecycle.stop(task, "deleted")
  end
  return task or (meta.fields.has_orders and require("tasks.lua.lib.sequences").release(key))
end

function operations.set_priority(request, key, task)
  local function change(spec)
    spec.priority = request.priority ~= 0 and request.priority or nil
  end
  if task then
    change(task.spec)
    lifecycle.reconsider(task)
  end
  return task or (objects.version(key) == "" and runners.first("amend", key, change))
end

function operations.requeue(request, key)
  return runners.first("requeue", key, request.at_front)
end

local function run(request)
  local done, reached = {}, 0
  if request.op == "note_plugins" and request.applies ~= (meta.fields.has_plugins ~= nil) then
    meta.set("has_plugins", request.applies and "1" or nil)
    require("tasks.lua.lib.review").begin({ held = true })
  elseif request.op == "catch_up" then
    require("tasks.lua.lib.review").step()
    require("tasks.lua.lib.admission").serve_later()
  end
  for _, key in ipairs(request.keys or {}) do
    if not call.is_long then
      done[#done + 1] = operations[request.op](request, key, stored.load(key)) and key or nil
      reached = reached + 1
    end
  end
  call.flush()
  local is_urgent = meta.fields.review_admitted
    or (meta.fields.unserved and meta.fields.paused ~= "1")
  return {
    done = done,
    reached = reached,
    is_urgent = is_urgent ~= nil and is_urgent ~= false,
    more = meta.fields.review_held ~= nil,
  }
end

return { run = run }
