-- A *run* is a series of the simplest decisions: each is for a workload that holds nothing and
-- waits for nothing, and is done with the queue once it is stored. If all of a run fits, it is
-- stored with a few commands, whatever its length. See `DecideRun` in requests.py.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local leases = require("queue.lua.lib.leases")
local hooks = require("store.lua.lib.hooks")
local ledger = require("store.lua.lib.ledger")
local log = require("store.lua.lib.log")
local objects = require("store.lua.lib.objects")
local preemptors = require("store.lua.lib.preemptors")
local reservations = require("store.lua.lib.reservations")
local wait_queues = require("store.lua.lib.wait_queues")

local NOTHING, LAST_RANK, NOW = {}, "~", "\1"

local runs = {}

-- Adds its keys, and each one's decision and allocation.
function runs.unpack(run)
  local keys, sizes = unpack(cjson.decode(call.blob(run.index)))
  local rows, at, decisions, allocations = call.blob(run.rows), 1, {}, {}
  local now = run.reserved and util.int(call.now)
  for i = 1, #keys do
    local middle = at + sizes[2 * i - 1]
    local after = middle + sizes[2 * i]
    decisions[i] = string.sub(rows, at, middle - 1)
    allocations[i] = string.sub(rows, middle, after - 1)
    at = after
    if now then
      allocations[i] = string.gsub(allocations[i], NOW, now)
    end
  end
  run.keys, run.decisions, run.allocations = keys, decisions, allocations
end

local function is_untouched(run, assumed)
  local keys = run.keys
  local versions = redis.call("HMGET", K.versions, unpack(keys))
  local claims = redis.call("HMGET", K.claims, unpack(keys))
  for i = 1, #keys do
    if versions[i] ~= run.versions[i] or claims[i] or assumed[keys[i]] then
      return false
    end
  end
  for key, version in pairs(run.relies_on or NOTHING) do
    if assumed[key] or objects.version(key) ~= version then
      return false
    end
  end
  return leases.are_plain(keys, run.token)
end

local function has_room(requested)
  for _, account in ipairs(ledger.load_all(requested)) do
    if account.rate then
      return false
    end
  end
  local is_offered = next(wait_queues.active()) and wait_queues.is_behind(requested, LAST_RANK)
  return not is_offered and ledger.is_available(requested, preemptors.to_leave())
end

-- Store all of it, and return true; or else write nothing.
function runs.store(run, assumed)
  local used, reserved = run.used or NOTHING, run.reserved or NOTHING
  -- No account is both charged and reserved on, so each column can be judged by itself.
  if not (is_untouched(run, assumed) and has_room(used) and has_room(reserved)) then
    return false
  end
  local keys, nonce, decisions, versions, claims = run.keys, log.nonce, {}, {}, {}
  for i = 1, #keys do
    local key, allocation = keys[i], run.allocations[i]
    decisions[2 * i - 1], decisions[2 * i] = key, run.decisions[i]
    versions[2 * i - 1], versions[2 * i] = key, nonce
    if allocation ~= "" then
      local n = #claims
      claims[n + 1], claims[n + 2] = key, allocation
    end
    assumed[key] = true
  end
  util.call_with_all("HSET", K.decisions, decisions)
  util.call_with_all("HSET", K.versions, versions)
  util.call_with_all("HSET", K.claims, claims)
  ledger.add_usage("used", used, 1)
  ledger.add_usage("reserved", reserved, 1)
  reservations.list_all(keys, run.reservers or NOTHING)
  leases.remove_plain(keys)
  log.add_run(keys, call.blob(run.index), call.blob(run.rows))
  for i = 1, (run.destinations or hooks.changed[1]) and #keys or 0 do
    local destination = run.destinations and run.destinations[keys[i]]
    for _, admitted in ipairs(destination and hooks.admitted or NOTHING) do
      admitted(keys[i], destination)
    end
    hooks.emit(keys[i])
  end
  return true
end

-- One of its decisions as a `Decide`, to be judged by itself.
function runs.decide_at(run, i)
  local key, members = run.keys[i], {}
  local allocation = run.allocations[i] ~= "" and cjson.decode(run.allocations[i]) or NOTHING
  for other, version in pairs(run.relies_on or NOTHING) do
    if (allocation.held or NOTHING)[other] then
      members[#members + 1] = { key = other, version = version }
    end
  end
  return {
    op = "decide",
    key = key,
    version = run.versions[i],
    token = run.token,
    priority = run.priorities[i],
    decision = call.add_blob(run.decisions[i]),
    charges = allocation.held,
    reserve = allocation.reserved,
    overcommit = run.overcommits and run.overcommits[key],
    destination = run.destinations and run.destinations[key],
    ending_if_waiting = run.ending_if_waiting,
    members = members,
  }
end

return runs
