-- Admitting held tasks: at once if there is room, and otherwise in the script that frees some.
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local ledger = require("limits.lua.lib.ledger")
local slots = require("limits.lua.lib.slots")
local log = require("store.lua.lib.log")
local blockers = require("waiting.lua.lib.blockers")
local room = require("waiting.lua.lib.room")
local census = require("tasks.lua.lib.census")
local history = require("tasks.lua.lib.history")
local leases = require("tasks.lua.lib.leases")
local lifecycle = require("tasks.lua.lib.lifecycle")
local routes = require("tasks.lua.lib.routes")
local runners = require("tasks.lua.lib.runners")
local stored = require("tasks.lua.lib.stored")

-- The rest is left to the next script, which the leader is woken to send.
local ADMITTED_PER_CALL = 64
-- After so many tasks of one node have turned out to be blocked elsewhere, review.lua moves the
-- rest.
local MOVED_PER_NODE = 8
-- A free worker is offered to so many of its queues, and to more only if those have nothing for it.
local QUEUES_AT_ONCE = 16
local NOTHING = {}

local admission = {}
local admissions_left, is_postponed, has_fired, unoffered

call.on_start(function()
  admissions_left, is_postponed, has_fired, unoffered = ADMITTED_PER_CALL, false, false, nil
end)

-- Room that time has brought goes to those who wait, even if the leader is late.
local function fire_timers()
  if not has_fired then
    has_fired = true
    require("limits.lua.lib.schedules").fire_timers()
  end
end

function admission.order_of(task)
  return require("waiting.lua.lib.tree").order(
    task.spec.priority or 0,
    task.arrival,
    task.spec.atFront
  )
end

function admission.wanted(route)
  local wanted = { [ledger.RATE] = "1000" }
  for resource, amount in pairs(route.demand) do
    wanted[resource] = amount
  end
  for _, name in ipairs(route.exemptions or NOTHING) do
    wanted[name] = "1"
  end
  return wanted
end

local function fits(route)
  local wanted = admission.wanted(route)
  for _, account in ipairs(route.accounts) do
    if blockers.is_uncounted(account) or blockers.shortage(account, wanted) then
      return nil
    end
  end
  return wanted
end

-- Whoever is in the tree is blocked, unless it is yet to be served. So a task that fits passes
-- nobody who could start.
function admission.may_start_at_once(task, route)
  local has_waiters = meta.fields.waiting_tasks or room.has_cycle_waiters()
  if has_waiters then
    fire_timers()
  end
  if meta.fields.waiting_tasks and routes.has_fair_usage() then
    return false -- Only the tree knows where its usage puts it.
  end
  local wanted = not (is_postponed or meta.fields.unserved or meta.fields.paused == "1")
    and fits(route)
  for _, account in ipairs(wanted and has_waiters and route.accounts or {}) do
    if
      require("waiting.lua.lib.serving").owed_to_others(account, wanted, admission.order_of(task))
    then
      return false
    end
  end
  return wanted
end

-- A task is taking its room, which may end others' claims to some.
function admission.note_taken(route)
  for _, account in ipairs(route.accounts) do
    if meta.fields.keeps_room then
      admission.wake("@" .. account)
    end
    if ledger.account(account).rate and room.has_cycle_waiters() then
      -- A rate is never freed, so only this has a worker keep room on it for those who are passed.
      require("waiting.lua.lib.wait_queues").freed(account)
    end
  end
  for _, queue in
    ipairs(meta.fields.keeps_room and route.queue and slots.order_around(route.queue) or {})
  do
    admission.wake("@" .. queue) -- A task there keeps room only while it has a worker.
  end
end

function admission.count_usage(task, tenant)
  if tenant and routes.has_fair_usage() then
    require("tasks.lua.lib.usage").begin(task, tenant)
  end
end

local function admit(task, route)
  admission.note_taken(route)
  admission.count_usage(task, route.tenant)
  lifecycle.admit(task, route.name, routes.charges(route))
  leases.isolating(task, function()
    lifecycle.deliver({ task }, route.pool)
  end)
end

local function note_cause(task, place)
  history.note_cause(task, require("waiting.lua.lib.causes").of(place))
end

-- What a task that needs a cycle is taken to wait for.
local function first_obstacle(task, route)
  local wanted = admission.wanted(route)
  for _, account in ipairs(route.accounts) do
    if ledger.shortage(account, wanted, NOTHING) then
      return account
    end
  end
  return routes.share_of(task) or routes.gang_of(task) or "Pool"
end

-- Admit a held task, or have it wait. With `in_turn`, it is admitted only once the script has
-- placed all its tasks, if order among them could matter.
function admission.place(task, in_turn)
  local route = routes.of(task)
  if meta.fields.has_orders then
    require("tasks.lua.lib.sequences").join(task, route)
    route, in_turn =
      task.is_behind and routes.behind(task, route) or route, task.is_behind or in_turn
  end
  if task.backlogs or not route.name then
    require("tasks.lua.lib.backlogs").note(task, not route.name and route.accounts or nil)
  end
  if meta.fields.paused == "1" then
    history.note_cause(task, "Pause", 0)
  end
  if not route.name then
    history.note_cause(task, meta.fields.paused ~= "1" and first_obstacle(task, route), 0)
    require("tasks.lua.lib.cycles").enqueue(task, route)
    return runners.of(task).wait(task)
  elseif task.by_cycle then
    require("tasks.lua.lib.cycles").remove(task)
  end
  census.ensure(route.queue)
  if
    not (in_turn == true or (in_turn and route.tenant)) and admission.may_start_at_once(task, route)
  then
    return admit(task, route)
  end
  local places = require("waiting.lua.lib.places")
  task.place = places.join(task.key, route, admission.order_of(task), task.arrival, task.since)
  task.pool = route.name
  stored.list(task, true)
  admission.serve_later()
  runners.of(task).wait(task)
end

-- A task that a cycle has admitted waits in the tree for a worker, as the others do.
function admission.await_worker(task)
  if task.caller then
    return lifecycle.deliver({ task }, require("tasks.lua.lib.pools").named(task.pool))
  end
  local route, places = routes.to_worker(task), require("waiting.lua.lib.places")
  if not route then
    return lifecycle.hold(task)
  end
  census.ensure(route.queue)
  task.place = places.join(task.key, route, admission.order_of(task), task.arrival, task.since)
  admission.serve_later()
  runners.of(task).wait(task)
end

-- Take a task out of the tree. Room may have been kept for it.
function admission.withdraw(task)
  local place, accounts = task.place, {}
  task.place = nil
  if place then
    note_cause(task, place)
    require("waiting.lua.lib.places").leave(task.key, place, false)
    local node = require("waiting.lua.lib.tree").node(place.path)
    for _, account in ipairs(require("waiting.lua.lib.sleeping").accounts_of(node)) do
      accounts[account] = true
    end
    room.freed(accounts)
  end
end

-- Whether a task in the tree is where the present policies would put it.
function admission.is_in_place(task, route)
  return require("waiting.lua.lib.places").is_for(task.place, route)
    and not (meta.fields.has_orders and require("tasks.lua.lib.sequences").is_outdated(task, route))
end

-- Returns true if the task was only moved, because other throttles select it by now.
local function serve_one(task, node)
  local places, sleeping = require("waiting.lua.lib.places"), require("waiting.lua.lib.sleeping")
  local present = meta.fields.review_held and task.state == "held" and routes.of(task)
  if present and not admission.is_in_place(task, present) then
    lifecycle.reconsider(task)
    return task.place and not fits(present)
  elseif not runners.of(task).is_ready(task) then
    runners.of(task).check(task)
    return false
  end
  local route = { accounts = sleeping.accounts_of(node), demand = {}, name = task.pool }
  route.queue = sleeping.queue_of(node)
  census.ensure(route.queue)
  if route.queue and ledger.shortage(route.queue) then
    return false
  end
  route.pool = task.place.has_pool and require("tasks.lua.lib.pools").named(task.pool)
  for resource, amount in pairs(sleeping.wanted(node)) do
    route.demand[resource] = not string.find(resource, "^@") and amount or nil
  end
  local place = task.place
  task.place = nil
  note_cause(task, place)
  admission.count_usage(task, string.match(place.path, " (~%S+)"))
  if task.state == "held" then
    admit(task, route)
  else
    stored.save(task)
    leases.isolating(task, function()
      lifecycle.deliver({ task }, require("tasks.lua.lib.pools").named(task.pool))
    end)
  end
  local next_key, turn = places.leave(task.key, place, routes.weight_of(task))
  task.turn = turn
  if next_key then
    log.add(next_key, "put", true)
  end
end

-- `moved` counts, for each node, the tasks below it that were only moved.
local function serve_key(key, place, node, moved)
  local sleeping, task = require("waiting.lua.lib.sleeping"), stored.load(key)
  if not (task and task.place and task.place.path == node.path) then
    require("waiting.lua.lib.places").leave(key, place, false) -- Its record is lost or damaged.
  elseif leases.isolating(task, serve_one, node) then
    moved[node.parent] = (moved[node.parent] or 0) + 1
    if moved[node.parent] >= MOVED_PER_NODE then
      sleeping.carry_out()
      require("waiting.lua.lib.tree").update(node.parent, sleeping.why, "@review")
    end
  elseif task.error and task.place then
    admission.withdraw(task) -- It is placed again when its lease is over.
  end
end

-- Returns whether any queue was left to wake.
local function offer_to_more()
  local woken = 0
  while unoffered and unoffered[1] and woken < QUEUES_AT_ONCE do
    local queue = table.remove(unoffered, 1)
    if not ledger.shortage(queue) then
      woken = woken + 1
      admission.wake(queue)
    end
  end
  return woken > 0
end

-- A worker that lists these queues has come free.
function admission.offer_worker(queues)
  if queues[2] then
    unoffered = unoffered or {}
    for _, queue in ipairs(require("waiting.lua.lib.places").with_waiters(queues)) do
      unoffered[#unoffered + 1] = queue
    end
    offer_to_more()
  else
    admission.wake(queues[1])
  end
end

-- Admit the best tasks that fit, among those that come `before` an order. Returns whether it has
-- got to them all.
function admission.serve(before)
  local serving, sleeping = require("waiting.lua.lib.serving"), require("waiting.lua.lib.sleeping")
  local tree, moved = require("waiting.lua.lib.tree"), {}
  fire_timers()
  if room.has_cycle_waiters() and not blockers.has_workers() then
    sleeping.wake("@cycle")
  end
  while admissions_left > 0 and sleeping.carry_out() and meta.fields.paused ~= "1" do
    local key, place, node
    if tree.has_awake or meta.fields.unserved then
      key, place, node = serving.next_task(before)
    end
    if key then
      admissions_left = admissions_left - 1
      serve_key(key, place, node, moved)
    elseif serving.is_cut_short() or not offer_to_more() then
      return not serving.is_cut_short()
    end
  end
  return false
end

-- Serve the tree once the script's own changes are made.
function admission.serve_later()
  if not is_postponed then
    is_postponed = true
    call.postpone(function()
      call.run_postponed() -- A review that is yet to run may bring better tasks to light.
      local is_done = not meta.fields.migrating and admission.serve()
        or not meta.fields.waiting_tasks
      meta.set("unserved", not is_done and "1" or nil)
      if not is_done and meta.fields.paused ~= "1" then
        require("queue.lua.lib.bell").ring_by(call.now)
      end
      is_postponed = false
    end)
  end
end

-- `name` is an account, or a reason to sleep: see waiting/lua/lib/sleeping.lua.
function admission.wake(name)
  require("waiting.lua.lib.sleeping").wake(name)
  admission.serve_later()
end

-- A waiter that needs a cycle is about to take what is `requested`. The tasks that are ahead of it
-- are served first. Returns true if it then no longer fits beside what is kept for them.
function admission.contest(requested, rank, to_leave, is_served)
  local serving = require("waiting.lua.lib.serving")
  if is_served and meta.fields.paused ~= "1" then
    serving.is_offering = true
    admission.wake("@cycle")
    admission.serve(rank)
    serving.is_offering = false
  end
  for name, wanted in pairs(requested) do
    local kept = { [name] = {} }
    for _, owed in ipairs({ to_leave[name] or {}, (serving.kept_for_tasks(name, rank)) }) do
      require("limits.lua.lib.amounts").add_all(kept[name], owed, 1)
    end
    local short, at = ledger.shortage(name, wanted, setmetatable(kept, { __index = to_leave }))
    at = at or not short and blockers.lends_nothing_until(name)
    if at then
      require("limits.lua.lib.schedules").serve_at(at)
    end
    if short or at then
      return true
    end
  end
  return false
end

return admission
