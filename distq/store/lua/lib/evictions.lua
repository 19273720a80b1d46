-- The first phase of a preemption: victims are marked, and a bridge is told. What they hold is free
-- only once they have really ended.
--
-- An allocation's `eviction` is {by, reason, begun, refusal, until, priority}: see ledger.py.
local amounts = require("limits.lua.lib.amounts")
local ledger = require("limits.lua.lib.ledger")
local allocations = require("store.lua.lib.allocations")
local hooks = require("store.lua.lib.hooks")
local objects = require("store.lua.lib.objects")
local preemptors = require("waiting.lua.lib.preemptors")
local wait_queues = require("waiting.lua.lib.wait_queues")

local evictions = {}

local function preemption_of(key)
  local wait = allocations.load(key).wait
  return wait and wait.preemption
end

-- Whether another preemptor counts on it already.
local function is_taken(key, mark)
  local preemption = mark and not mark.refusal and preemption_of(mark.by)
  return preemption and (preemption.victims or {})[key]
end

local function would_fit(kept, ending)
  ledger.add_usage("used", ending, -1)
  local fits = ledger.is_available(kept, preemptors.to_leave())
  ledger.add_usage("used", ending, 1)
  return fits
end

-- `evict` is an Evict: see requests.py. Returns whether it still held, and else writes nothing.
function evictions.begin(evict)
  local own, victims, reasons, ending = allocations.load(evict.key), {}, {}, {}
  if evict.version ~= objects.version(evict.key) then
    return false
  end
  for _, victim in ipairs(evict.victims) do
    local key, version, reason = unpack(victim)
    victims[key], reasons[key] = allocations.load(key), reason
    if version ~= objects.version(key) or is_taken(key, victims[key].eviction) then
      return false
    end
    amounts.add_charges(ending, victims[key].held)
  end
  if evict.kept then
    for _, key in ipairs(evict.leaving or {}) do
      amounts.add_charges(ending, allocations.load(key).held)
    end
    if not own.wait or own.wait.preemption or not would_fit(evict.kept, ending) then
      return false
    end
    own.wait.preemption = { kept = evict.kept, victims = next(reasons) and reasons or nil }
    preemptors.add(evict.key, own.wait.preemption)
    allocations.save(evict.key, own)
    hooks.call("changed", evict.key)
    if not next(reasons) then
      wait_queues.activate_shares("quota_freed") -- Those that it counts on may have ended.
    end
  end
  for _, victim in ipairs(evict.victims) do
    local key, _, reason, priority = unpack(victim)
    local allocation = victims[key]
    allocation.eviction = { by = evict.key, reason = reason, priority = priority }
    allocation.eviction.begun = hooks.call("evicting", key) or nil
    allocations.save(key, allocation)
    hooks.call("changed", key)
  end
  return true
end

-- A bridge cannot evict this victim. It is left alone until then, and its preemptor looks for
-- others.
function evictions.refuse(key, why, left_alone_until)
  local allocation = allocations.load(key)
  local mark = allocation.eviction
  if not mark or not next(allocation.held) then
    return
  elseif is_taken(key, mark) then
    local preemptor = allocations.load(mark.by)
    wait_queues.end_preemption(mark.by, preemptor.wait)
    allocations.save(mark.by, preemptor)
    hooks.call("changed", mark.by)
  end
  mark.refusal, mark["until"] = why, left_alone_until
  allocations.save(key, allocation)
  wait_queues.activate_shares("eviction_refused", true)
end

return evictions
