-- write: store and delete objects, charge what runs, and enqueue what needs a cycle.
-- Reply  {stale = [positions, from 0, of the operations not carried out], epoch}; or {superseded}
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local entries = require("queue.lua.lib.entries")
local state = require("queue.lua.lib.state")
local names = require("limits.lua.lib.names")
local schedules = require("limits.lua.lib.schedules")
local allocations = require("store.lua.lib.allocations")
local epoch = require("store.lua.lib.epoch")
local hooks = require("store.lua.lib.hooks")
local log = require("store.lua.lib.log")
local objects = require("store.lua.lib.objects")
local reservations = require("store.lua.lib.reservations")
local workloads = require("store.lua.lib.workloads")
local arrivals = require("waiting.lua.lib.arrivals")
local room = require("waiting.lua.lib.room")
local wait_queues = require("waiting.lua.lib.wait_queues")

local DEFERRED_MS = 30000

local function put_or_remove(write)
  if write.manifest then
    objects.put(write.key, call.blob(write.manifest))
  else
    objects.remove(write.key)
  end
end

local function queue(write)
  local key, action, priority = write.key, write.queue, write.priority
  if action == "remove" then
    workloads.dequeue(key)
  elseif action == "defer" and not entries.load(key) then
    -- The writer will enqueue it in its proper order. Should the writer die, the timer does.
    local ending = { backoff = 0, timeout = DEFERRED_MS }
    state.make_parked(key, entries.new(priority, entries.NEW), "added", ending)
  elseif action == "add" then
    arrivals.enqueue(key, priority, write.tenant)
  else
    state.enqueue(key, priority, entries.RECHECK, "added")
  end
end

local operations = {}

function operations.write_quietly(write)
  if redis.call("HEXISTS", K.objects, write.key) == 1 then -- A task with no cycle has none.
    redis.call("HSET", K.objects, write.key, call.blob(write.manifest))
  end
end

function operations.write_configuration(write)
  local key, account = write.key, write.account
  put_or_remove(write)
  if write.mends then
    log.note_mended()
  end
  if write.old_group then
    objects.remove_from_group(write.old_group, key)
  end
  if write.group then
    objects.add_to_group(write.group, key)
  end
  for field, value in pairs(write.settings or {}) do
    meta.set(field, value)
  end
  if write.names or write.had_names then
    names.set(key, write.names, log.nonce)
  end
  if write.recount then
    epoch.raise(log.nonce, unpack(write.uncounted or {}))
  end
  if write.cohort then
    require("limits.lua.lib.share").cohort_changed(key, cjson.decode(write.cohort))
  elseif write.is_flavor then
    require("limits.lua.lib.share").flavor_changed(key, require("limits.lua.lib.ledger").account)
  end
  if write.serves_shares then
    wait_queues.activate_shares("policy_changed", true)
  end
  if account then
    schedules.set(key, account)
    if account.usage_growth then
      reservations.note_report(key, account.usage_growth)
    end
  end
  if string.find(key, "^Tenant/") then
    schedules.set_tenant(key, write.override)
  end
  hooks.call("configured", write)
end

function operations.write_workload(write)
  local key, allocation = write.key, allocations.load(write.key)
  put_or_remove(write)
  if write.reset then
    redis.call("HDEL", K.decisions, key)
    workloads.reset(key, allocation)
  elseif write.queue == "remove" then
    wait_queues.set_wait(key, allocation, nil)
  end
  if write.decision then
    objects.set_decision(key, call.blob(write.decision))
  end
  if not write.has_share then
    workloads.leave_share(allocation)
  elseif not allocation.arrival then
    workloads.join_share(allocation)
    if write.charges then
      wait_queues.activate_shares("added", true) -- It runs already, and may be a victim.
    end
  end
  if write.implied_gang and objects.version(write.implied_gang[1]) == "" then
    objects.put(write.implied_gang[1], call.blob(write.implied_gang[2]))
  end
  room.set_held(allocation, write.charges or {})
  for cluster, more in pairs(write.reserve or {}) do
    reservations.reserve(key, allocation, cluster, more)
  end
  allocations.save(key, allocation)
  queue(write)
  for _, gang in ipairs(write.gangs or {}) do
    workloads.enqueue_gang(gang[1], gang[2], "added")
  end
end

function operations.enqueue_deferred(write)
  local entry = entries.load(write.key)
  if entry and entry.state == "parked" and entry.attempts == 0 then
    state.make_ready(write.key, entry, "added")
  end
end

local function is_plainly_new(write)
  return write.version == ""
    and write.queue == "add"
    and not (write.charges and next(write.charges))
    and not (write.tenant or write.has_share or write.gangs or write.decision or write.reserve)
end

-- What `write_workload` would do for each, but with a few commands. Returns false, with nothing
-- written, unless all are workloads that only need a cycle, and of which there is no trace.
local function add_all(writes)
  local keys, priorities, manifests, versions = {}, {}, {}, {}
  for i, write in ipairs(writes) do
    if not is_plainly_new(write) then
      return false
    end
    keys[i], priorities[i] = write.key, write.priority
    manifests[2 * i - 1], manifests[2 * i] = write.key, call.blob(write.manifest)
    versions[2 * i - 1], versions[2 * i] = write.key, log.nonce
  end
  for _, hash in ipairs({ K.versions, K.claims, K.entries, K.tasks }) do
    for _, found in ipairs(redis.call("HMGET", hash, unpack(keys))) do
      if found then
        return false
      end
    end
  end
  redis.call("HSET", K.objects, unpack(manifests))
  redis.call("HSET", K.versions, unpack(versions))
  for _, key in ipairs(keys) do
    log.add(key, "put")
  end
  state.add_new(keys, priorities)
  return true
end

local function run(request)
  if request.fencing_token and request.fencing_token ~= meta.fields.generation then
    return { superseded = true }
  elseif request.fencing_token then
    meta.set("generation", request.nonce) -- So its holder also notices if this write is lost.
  end
  log.begin(request.nonce)
  local stale, same_epoch = {}, request.epoch == epoch.current()
  local is_done = same_epoch and request.operations[2] and add_all(request.operations)
  for i, write in ipairs(is_done and {} or request.operations) do
    if not (write.op == "write_workload" and hooks.call("writing", write)) then
      if not write.version or (same_epoch and write.version == objects.version(write.key)) then
        operations[write.op](write)
        -- The limits that a bridge has stored come back by themselves.
        if
          (write.account or write.settings) and not (request.fencing_token or request.is_implied)
        then
          meta.set("has_limits", write.account and "1" or meta.fields.has_limits or "settings")
        end
      else
        stale[#stale + 1] = i - 1
        -- Later operations were worked out on the assumption that this one is stored.
        same_epoch = same_epoch and not (write.recount or write.decision)
      end
    end
  end
  names.save()
  reservations.absorb_reports()
  return { stale = stale, epoch = epoch.current() }
end

return { run = run }
