-- Bringing the stored tasks up to date after a change to the policies or the pools, a few at a
-- time.
--
-- The change binds from the next admission on, since a task is looked at again before it is
-- admitted while a review is under way. The admitted tasks are reviewed first, in order, because a
-- throttle that has changed admits nothing until they are counted. Then come those that wait
-- for such a throttle, best first, as it may no longer hold them. `meta` has the cursors.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local bell = require("queue.lua.lib.bell")
local amounts = require("limits.lua.lib.amounts")
local allocations = require("store.lua.lib.allocations")
local epoch = require("store.lua.lib.epoch")
local places = require("waiting.lua.lib.places")
local admission = require("tasks.lua.lib.admission")
local gangs = require("tasks.lua.lib.gangs")
local leases = require("tasks.lua.lib.leases")
local lifecycle = require("tasks.lua.lib.lifecycle")
local pools = require("tasks.lua.lib.pools")
local routes = require("tasks.lua.lib.routes")
local runners = require("tasks.lua.lib.runners")
local starts = require("tasks.lua.lib.starts")
local stored = require("tasks.lua.lib.stored")

local TASKS_PER_STEP = 32

local review = {}
local is_postponed

call.on_start(function()
  is_postponed = false
end)

-- A gang goes back whole, or not at all. Once a member has ended, the rest could not start again.
local function recall(task)
  local together = {}
  for _, member in ipairs(gangs.members(task)) do
    if member.pool == task.pool and member.state ~= "held" then
      if member.stop or (member.queue and not runners.of(member).may_recall(member)) then
        return
      end
      together[#together + 1] = member
    end
  end
  if task.spec.gang and #together < task.spec.gang.size then
    return
  end
  for _, member in ipairs(together) do
    if not member.queue or runners.of(member).recall(member) then
      lifecycle.hold(member, true)
    end
  end
end

-- Take back a task that must not start where it is, if it has not yet.
function review.recall_if_due(task)
  if not task.stop and (meta.fields.paused == "1" or pools.is_stranded(task)) then
    recall(task)
  end
end

local function review_admitted(task)
  review.recall_if_due(task)
  local awaits_worker = task.state == "admitted" and task.place
  if
    awaits_worker and not places.is_for(task.place, routes.to_worker(task) or { accounts = {} })
  then
    lifecycle.hold(task, true) -- Its pool is gone, or has another queue.
  end
  if
    task.state == "admitted"
    and not task.stop
    and starts.is_outdated(task, routes.held_by(task))
  then
    recall(task)
  end
  if task.listed and task.pool and not task.place then
    local held, right = allocations.load(task.key).held, routes.held_by(task)
    if next(amounts.growth(held, right)) or next(amounts.growth(right, held)) then
      lifecycle.reconsider(task)
    end
  end
end

local function review_held(task)
  if task.state == "held" then
    local route = routes.of(task)
    local is_reordered = meta.fields.has_orders
      and require("tasks.lua.lib.sequences").is_outdated(task, route)
    if not route.name and task.by_cycle and not is_reordered then
      require("tasks.lua.lib.backlogs").note(task, route.accounts)
    elseif not (route.name and task.place and admission.is_in_place(task, route)) then
      lifecycle.reconsider(task)
    end
  end
end

local function step_through_admitted()
  local after = "(" .. meta.fields.review_admitted
  local page =
    redis.call("ZRANGEBYSCORE", K.admitted, after, "+inf", "WITHSCORES", "LIMIT", 0, TASKS_PER_STEP)
  local last = page[2 * TASKS_PER_STEP]
  meta.set(
    "review_admitted",
    last and tonumber(last) < meta.number("review_until") and tonumber(last) or nil
  )
  for i = 1, #page, 2 do
    local task = stored.load(page[i])
    if task then
      leases.isolating(task, review_admitted)
    end
  end
  if not meta.fields.review_admitted then
    meta.set("review_until", nil)
    meta.set("recounting", nil)
  end
  return #page / 2
end

local function step_through_lines()
  local from, to = "(" .. meta.fields.review_from, "(" .. meta.fields.review_to .. "\255"
  local page = redis.call("ZRANGEBYLEX", K.task_lines, from, to, "LIMIT", 0, TASKS_PER_STEP)
  meta.set("review_from", page[TASKS_PER_STEP])
  meta.set("review_to", page[TASKS_PER_STEP] and meta.fields.review_to)
  for _, member in ipairs(page) do
    local task = stored.load(string.match(member, "%S+$"))
    if task then
      leases.isolating(task, review_held)
    end
  end
  return #page
end

local function step_through_held()
  local page = redis.call("HSCAN", K.tasks, meta.fields.review_held, "COUNT", TASKS_PER_STEP)
  for i = 1, #page[2], 2 do
    local task = stored.decode(page[2][i], page[2][i + 1])
    if task then
      leases.isolating(task, review_held)
    end
  end
  meta.set("review_held", tostring(page[1]) ~= "0" and tostring(page[1]) or nil)
  if not meta.fields.review_held then
    admission.wake("@review")
  end
end

-- No worker is needed for a recount if every object is a policy, a pool or a task with no cycle.
local function has_only_tasks()
  local policies = redis.call("ZLEXCOUNT", K.groups, "[policy ", "(policy \255")
  return redis.call("HLEN", K.versions)
    <= policies + meta.number("pools") + meta.number("listed_tasks")
end

function review.step()
  local looked_at = meta.fields.review_admitted and step_through_admitted() or 0
  if meta.fields.review_from and looked_at < TASKS_PER_STEP then
    looked_at = step_through_lines()
  end
  if meta.fields.review_held and looked_at < TASKS_PER_STEP then
    step_through_held()
  end
  if not epoch.is_counted() and has_only_tasks() then
    meta.set("counted", meta.fields.epoch)
  end
  if epoch.is_counted() and meta.fields.waiting_tasks then
    admission.wake("@count")
  end
end

-- `what` may have `held`, and the throttles or kinds to `recount`. The admitted tasks are always
-- reviewed.
function review.begin(what)
  if what.held and what.recount then
    local only = not (meta.fields.review_to or what.recount[2]) and what.recount[1]
    meta.set("review_from", only or "A")
    meta.set("review_to", only or "Z")
  end
  meta.set("review_admitted", 0)
  meta.set("review_until", meta.next_sequence())
  meta.set("review_held", what.held and "0" or meta.fields.review_held)
  meta.set("recounting", what.recount and "1" or meta.fields.recounting)
  if not is_postponed then
    is_postponed = true
    call.postpone(function()
      is_postponed = false
      review.step()
      if meta.fields.review_admitted or meta.fields.review_held then
        bell.ring_by(call.now)
      end
    end)
  end
end

return review
