-- What a task's record will say of it. A task has these fields for that:
--
--   admitted_at, ran_from  when it was given the room that it has, and when it began to run
--   earlier                {ms, ran, occupied, cost}: its time from being due until it was deferred
--                          or ended, the parts of that in which it ran and had room, and what its
--                          attempts have settled
--   cost                   what its present attempt has settled
--   cause                  {account, ms}: what has kept it waiting longest, as far as is known
--   work, failure          the name of what it calls, and the line of its error
local call = require("redis.lua.lib.call")
local records = require("histories.lua.lib.records")
local totals = require("histories.lua.lib.totals")
local slots = require("limits.lua.lib.slots")
local queues = require("tasks.lua.lib.queues")

local NOTHING, NOTICED_MS = {}, 1000

local history = {}

local function earlier_of(task)
  task.earlier = task.earlier or { ms = 0, ran = 0, occupied = 0 }
  return task.earlier
end

function history.note_cause(task, account, ms)
  if account and not (task.cause and task.cause[2] > ms) then
    task.cause = { account, ms }
  end
end

-- The task's own process has timed its run, which a script may have seen late or never.
function history.note_run(task, ms)
  local from = math.max(call.now - (ms or math.huge), task.admitted_at or call.now)
  task.ran_from = ms and math.min(from, task.ran_from or from) or task.ran_from or from
end

function history.end_attempt(task)
  if task.cost then
    local cost = earlier_of(task).cost or {}
    for resource, amount in pairs(task.cost) do
      cost[resource] = (cost[resource] or 0) + amount
    end
    task.earlier.cost, task.cost = next(cost) and cost or nil, nil
  end
end

function history.leave_room(task)
  local earlier, admitted_at = earlier_of(task), task.admitted_at or call.now
  local unstarted_for = (task.ran_from or call.now) - admitted_at
  if task.ran_from then
    earlier.ran, earlier.has_run = earlier.ran + call.now - task.ran_from, true
    earlier.occupied = earlier.occupied + call.now - admitted_at
  end
  if unstarted_for >= NOTICED_MS and task.queue and not task.caller then
    history.note_cause(task, queues.account(task, task.queue), unstarted_for)
  end
  history.end_attempt(task)
  task.admitted_at, task.ran_from = nil, nil
end

-- The task is no longer due.
function history.leave_line(task)
  if task.since then
    earlier_of(task).ms = earlier_of(task).ms + call.now - task.since
  end
end

-- Returns how many workers serve the task's queue, a name for all the queues that they serve, and
-- its position among those.
local function workers_of(task)
  local account = task.queue and not task.caller and queues.account(task, task.queue)
  local census, count = account and slots.census(account), 0
  for _, crew in ipairs(census and census.crews or NOTHING) do
    count = count + (crew.load[account] and crew.size or 0)
  end
  if census and next(census.registered, (next(census.registered))) then
    return count, census.field, select(2, slots.order_around(account))
  end
  return count, "", 1
end

local function add_resources(sums, requests, cost, ran)
  for resource, amount in pairs(requests or NOTHING) do
    sums["+" .. resource] = amount / 1000
    sums["*" .. resource] = ran > 0 and not (cost and cost[resource]) and amount * ran / 1e6 or nil
  end
  for resource, amount in pairs(cost or NOTHING) do
    sums["+" .. resource] = amount / 1000
  end
end

function history.add(task, outcome)
  history.leave_line(task)
  local spec, earlier = task.spec, earlier_of(task)
  local ran, waited = earlier.ran, math.max(earlier.ms - earlier.ran, 0)
  local workers, crew, position = workers_of(task)
  records.add({
    task.key,
    outcome,
    call.now,
    spec.labels and next(spec.labels) and spec.labels or cjson.null,
    waited,
    waited > 0 and task.cause and task.cause[1] or "",
    earlier.has_run and ran or cjson.null,
    spec.requests and next(spec.requests) and spec.requests or cjson.null,
    earlier.cost or cjson.null,
    task.runner or "",
    task.prefix or "",
    task.queue or spec.queue or "",
    task.work or "",
    spec.priority or 0,
    earlier.occupied - ran,
    workers,
    crew,
    position,
    outcome == "failed" and task.failure or "",
    task.description,
  })
  local sums = { n = 1, r = ran, w = waited }
  sums.f, sums.c = outcome == "failed" and 1 or nil, outcome == "canceled" and 1 or nil
  if earlier.has_run then
    add_resources(sums, spec.requests, earlier.cost, ran)
  end
  totals.add(spec.labels, sums)
end

-- The task starts and ends in one step, as all that it takes is of rates.
function history.add_passing(task)
  earlier_of(task).has_run = true
  history.add(task, "finished")
end

-- Work that has ended already, with this `estimate`, turns out to have had this `cost`.
function history.correct(key, labels, estimate, cost)
  local sums = {}
  for resource, amount in pairs(cost) do
    sums["+" .. resource] = (amount - (estimate[resource] or 0)) / 1000
  end
  if next(sums) then
    records.set_cost(key, cost)
    totals.add(labels, sums)
  end
end

return history
