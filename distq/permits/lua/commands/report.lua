-- report: what a caller says of one permit.
-- Reply  {obstacle} for one that has given up, and {has_closed} for a back-off
local lifecycle = require("tasks.lua.lib.lifecycle")
local stored = require("tasks.lua.lib.stored")

local operations = {}

function operations.release(request)
  local task = stored.load(request.key)
  if task then
    lifecycle.finish(task)
  end
end

function operations.settle(request)
  local feedback = require("tasks.lua.lib.feedback")
  feedback.settle(request.accounts, request.at, request.estimate, request.cost)
end

-- The permit has not been used, though it may have been granted.
function operations.give_up(request)
  local task, obstacle = stored.load(request.key), nil
  if task and task.state == "held" then
    local route = require("tasks.lua.lib.routes").of(task)
    obstacle = require("permits.lua.lib.grants").obstacle(task, route)
  end
  operations.release(request)
  if request.refund then
    operations.settle(request.refund)
  end
  return { obstacle = obstacle }
end

function operations.back_off(request)
  local feedback = require("tasks.lua.lib.feedback")
  return { has_closed = feedback.back_off(request.accounts, request.length, request.throttle) }
end

local function run(request)
  return operations[request.op](request)
end

return { run = run }
