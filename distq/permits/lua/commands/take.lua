-- take: start a permit if it fits and nobody is ahead, and otherwise have it wait.
-- Reply   {grant}; or {arrival, since, by_cycle, has_leader} if it waits; or, with nothing stored,
--         {obstacle} if it may not wait, {refused = why, account, resource}, or {names, counts} if
--         it was checked against other names than the partition has now, or {renewals} if windows
--         must be worked out first
-- Resent  With an `arrival`, it keeps that place, and is left as it is if it is still there.
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local ledger = require("limits.lua.lib.ledger")
local admission = require("tasks.lua.lib.admission")
local lifecycle = require("tasks.lua.lib.lifecycle")
local routes = require("tasks.lua.lib.routes")
local starts = require("tasks.lua.lib.starts")
local stored = require("tasks.lua.lib.stored")
local grants = require("permits.lua.lib.grants")

-- A permit is on a pool only if it names one, or asks for devices. Returns why it cannot be.
local function choose_pool(spec, name)
  local pools = require("tasks.lua.lib.pools")
  local found = name and { pools.named(name) } or pools.with_devices(spec.requests)
  if found[2] or (name and not found[1]) then
    return name and "no_pool" or "several_pools"
  elseif found[1] then
    spec.queue, spec.tolerations = found[1].queue, { { operator = "Exists" } }
    return not pools.may_take(found[1], spec) and "pool_too_small" or nil
  end
end

local function refusal(task, route)
  local account, resource = routes.too_large(task, route)
  if account then
    return { refused = "too_large", account = account, resource = resource }
  elseif route.is_refused then
    return { refused = route.is_unthrottled and "unthrottled" or "malformed" }
  end
  local share = routes.share_of(task)
  if share and require("store.lua.lib.objects").version(share) == "" then
    return { refused = "no_share" }
  end
  account = task.within and require("tasks.lua.lib.loans").conflict(task, route)
  return account and { refused = "deadlock", account = account } or nil
end

-- With no worker, nobody else would keep a throttle's windows from running out.
local function due_renewals(route)
  for _, name in ipairs(route.accounts) do
    if (ledger.account(name).steps or {})[2] then
      return require("limits.lua.lib.schedules").due_renewals()
    end
  end
end

local function start_at_once(task, route)
  local is_ordered = meta.fields.has_orders
    and require("tasks.lua.lib.sequences").is_outdated(task, route)
  if is_ordered or route.pool or not (route.name and admission.may_start_at_once(task, route)) then
    return nil
  end
  local charges = routes.charges(route)
  admission.note_taken(route)
  admission.count_usage(task, route.tenant)
  task.rates = starts.rates_in(charges)
  starts.spend(task)
  lifecycle.count_admission(task)
  if grants.needs_room(task, route.accounts) then
    task.ends_at = call.now + task.lease
    lifecycle.begin(task, route.name, charges, task.lease)
  else
    require("tasks.lua.lib.history").add_passing(task)
  end
  return grants.of(task, route.accounts)
end

local function wait(task, may_wait)
  local callers = require("tasks.lua.lib.callers")
  local timekeeping = require("tasks.lua.lib.timekeeping")
  callers.beat(task.caller)
  if task.state == "new" then
    lifecycle.hold(task)
    call.run_postponed()
  end
  if task.queue then
    return { grant = grants.claim(task) }
  elseif not (may_wait or task.by_cycle) then
    lifecycle.finish(task)
    return { obstacle = { why = "behind" } }
  end
  timekeeping.fill_vacancy()
  local has_leader = timekeeping.has_leader()
  return {
    arrival = task.arrival,
    since = task.since,
    by_cycle = task.by_cycle,
    has_leader = has_leader,
  }
end

local function run(request)
  if request.names ~= (meta.fields.names or "") then
    return require("limits.lua.lib.names").report()
  end
  local task = request.arrival and stored.load(request.key)
  if task then
    return wait(task, true)
  elseif request.arrival and require("permits.lua.lib.runner").was_deleted(request.key) then
    return { refused = "deleted" }
  end
  local spec = request.spec
  spec.queue = routes.NO_POOL
  task = lifecycle.new(request.key, {
    spec = spec,
    runner = "permit",
    caller = request.caller,
    lease = request.lease,
    within = request.within,
    arrival = request.arrival or meta.next_sequence(),
    since = request.since or call.now,
  })
  local problem = (request.pool or spec.requests and meta.fields.pools)
    and choose_pool(spec, request.pool)
  local route = routes.of(task)
  local renewals = not request.has_renewed and due_renewals(route)
  if renewals then
    return { renewals = renewals }
  end
  local refused = problem and { refused = problem } or refusal(task, route)
  if refused then
    return refused
  end
  meta.set("has_tasks", "1")
  local grant = start_at_once(task, route)
  if not grant and require("tasks.lua.lib.timekeeping").fire() then
    grant = start_at_once(task, route)
  end
  local obstacle = not (grant or request.may_wait) and grants.obstacle(task, route)
  if grant or obstacle then
    return { grant = grant, obstacle = obstacle or nil }
  end
  local backlogs = meta.fields.has_caps
    and not request.arrival
    and require("tasks.lua.lib.backlogs")
  local full = backlogs and backlogs.too_long(backlogs.expect(task, {}))
  if full then
    return { refused = "backlog_full", account = full.account }
  end
  return wait(task, request.may_wait)
end

return { run = run }
