-- What a caller is told when its permit starts, and when it does not.
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local ledger = require("limits.lua.lib.ledger")
local blockers = require("waiting.lua.lib.blockers")
local admission = require("tasks.lua.lib.admission")
local lifecycle = require("tasks.lua.lib.lifecycle")
local routes = require("tasks.lua.lib.routes")
local marks = require("permits.lua.lib.marks")
local runner = require("permits.lua.lib.runner")

local grants = {}

-- Under rates alone there is nothing to give back, so such a permit ends as it starts.
function grants.needs_room(task, accounts)
  for _, name in ipairs(accounts) do
    if ledger.account(name).ever_limits then
      return true
    end
  end
  return task.by_cycle or task.spec.queue ~= routes.NO_POOL
end

function grants.of(task, accounts)
  return {
    key = task.key,
    at = task.started_at or call.now,
    accounts = accounts[1] and accounts or nil,
    requests = task.spec.requests,
    devices = task.assigned,
    is_held = task.state == "running" or task.state == "stopping" or nil,
  }
end

-- Start a permit that has been granted, unless it has started. Returns the grant.
function grants.claim(task)
  local accounts = routes.under_throttles(task).accounts
  if task.state == "admitted" then
    marks.set(task, nil)
    lifecycle.start(task, task.queue)
  end
  local grant = grants.of(task, accounts)
  if grants.needs_room(task, accounts) then
    runner.renew(task)
  else
    grant.is_held = nil
    lifecycle.finish(task, "finished")
  end
  return grant
end

-- What keeps a permit from starting, if any one account does: {account, resource, why, retry_in}.
-- One that only others' ends will free comes first, and then the one that takes longest.
function grants.obstacle(task, route)
  local wanted, worst = admission.wanted(route), nil
  for _, name in ipairs(route.accounts) do
    local kept = meta.fields.waiting_tasks
      and require("waiting.lua.lib.serving").kept_for_tasks(name, admission.order_of(task))
    local resource, at, why = blockers.shortage(name, wanted, kept and { [name] = kept } or nil)
    if resource and ledger.account(name).options.is_pause then
      return { why = "paused" }
    elseif resource and resource ~= ledger.RATE then
      return { account = name, resource = resource, why = "full" }
    elseif resource then
      local retry_in = at and at - call.now or ledger.account(name).rate.interval
      if not worst or retry_in > worst.retry_in then
        worst = { account = name, why = why, retry_in = retry_in }
      end
    end
  end
  return meta.fields.paused == "1" and { why = "paused" } or worst
end

return grants
