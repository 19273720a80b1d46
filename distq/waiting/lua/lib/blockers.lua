-- What keeps a task from taking room on an account: the limits, and the room that others are owed.
--
--   nominations  hash  wait queue -> [[key, rank, charges]], as JSON: the room that a worker has
--                      found must be kept for waiters that need a cycle
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local ledger = require("limits.lua.lib.ledger")
local epoch = require("store.lua.lib.epoch")
local room = require("waiting.lua.lib.room")

local NOTHING = {}
local WORKERS_SILENT_MS = 5000

local blockers = {}
local nominations

call.on_start(function()
  nominations = {}
end)

-- For a team's account: see lending.lua.
function blockers.lends_nothing_until(name)
  local account = ledger.account(name)
  if account.owner and account.rate and account.rate.shares then
    return require("waiting.lua.lib.lending").refused_until(account)
  end
end

-- The resource of which an account has too little, if any. Its waiters are woken if time alone
-- gives it more. `kept` is charges that must be left.
function blockers.shortage(name, wanted, kept)
  local preempting = room.has_cycle_waiters() and require("waiting.lua.lib.preemptors")
  local resource, at, why =
    ledger.shortage(name, wanted, preempting and preempting.to_leave(kept) or kept or NOTHING)
  if not resource then
    at, why = blockers.lends_nothing_until(name), "borrowing"
    resource = at and ledger.RATE
  end
  if at then
    require("limits.lua.lib.schedules").free_at(name, at)
  end
  return resource, at, why
end

-- Whether a throttle's usage is unknown, because what it selects has just changed.
function blockers.is_uncounted(name)
  local account = not epoch.is_counted() and ledger.account(name)
  if not (account and account.type.own_wait_queue) then
    return false
  end
  local kind = string.match(name, "^%a+")
  local found = redis.call("SMISMEMBER", K.uncounted, account.owner or name, kind)
  return found[1] + found[2] > 0
end

function blockers.has_workers()
  return math.abs(call.now - meta.number("ticked_at")) < WORKERS_SILENT_MS
end

-- Whether a worker is about to offer the room to a better waiter that needs a cycle.
function blockers.is_offered(name, wanted, rank)
  return room.has_cycle_waiters()
    and blockers.has_workers()
    and require("waiting.lua.lib.wait_queues").is_behind({ [name] = wanted }, rank)
end

-- The amounts that a better waiter which needs a cycle is owed on an account, if any.
function blockers.nominated(name, rank)
  if not room.has_cycle_waiters() then
    return nil
  end
  local line = require("waiting.lua.lib.wait_queues").of_account(name)
  nominations[line] = nominations[line]
    or cjson.decode(redis.call("HGET", K.nominations, line) or "[]")
  for _, nomination in ipairs(nominations[line]) do
    local key, its_rank, kept = unpack(nomination)
    if kept[name] and its_rank < rank and require("store.lua.lib.allocations").load(key).wait then
      return kept[name]
    end
  end
end

function blockers.set_nominations(line, list)
  nominations[line] = list
  if list[1] then
    redis.call("HSET", K.nominations, line, cjson.encode(list))
  else
    redis.call("HDEL", K.nominations, line)
  end
end

return blockers
