-- report: what a caller says of one permit.
-- Reply  {obstacle} for one that has given up, and {has_closed} for a back-off
local lifecycle = require("tasks.lua.lib.lifecycle")
local stored = require("tasks.lua.lib.stored")

local operations = {}

local function finish(key, outcome)
  local task = stored.load(key)
  if task then
    lifecycle.finish(task, outcome)
  end
end

function operations.release(request)
  finish(request.key, "finished")
end

local function correct_rates(request)
  local feedback = require("tasks.lua.lib.feedback")
  feedback.settle(request.accounts, request.at, request.estimate, request.cost)
end

-- A permit under rates alone has ended already.
function operations.settle(request)
  local task = stored.load(request.key)
  correct_rates(request)
  if task then
    task.cost = request.cost
    stored.save(task)
  else
    local history = require("tasks.lua.lib.history")
    history.correct(request.key, request.labels, request.estimate, request.cost)
  end
end

-- The permit has not been used, though it may have been granted.
function operations.give_up(request)
  local task, obstacle = stored.load(request.key), nil
  if task and task.state == "held" then
    local route = require("tasks.lua.lib.routes").of(task)
    obstacle = require("permits.lua.lib.grants").obstacle(task, route)
  end
  if task then
    task.ran_from = nil
  end
  finish(request.key, "canceled")
  if request.refund then
    correct_rates(request.refund)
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
