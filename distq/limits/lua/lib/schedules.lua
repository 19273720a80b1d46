-- Changes to an account's limits, by a write or by the passing of time.
--
--   overrides  zset  account -> when its limits next change. "@rate" and "@rate <account>" -> when
--                    a rate next gains room, for the waiters that need a cycle and for tasks
--   renewals   zset  account -> when its schedule must be worked out further ahead
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local bell = require("queue.lua.lib.bell")
local ledger = require("limits.lua.lib.ledger")
local hooks = require("store.lua.lib.hooks")

local TIMERS_PER_CALL = 200

local schedules = {}

local function changed(name, may_have_increased)
  local account = ledger.account(name)
  if account.changes_at then
    redis.call("ZADD", K.overrides, util.int(account.changes_at), name)
    bell.ring_by(account.changes_at)
  else
    redis.call("ZREM", K.overrides, name)
  end
  if may_have_increased then
    hooks.call("raised", name)
  end
  if account.type.reported then
    hooks.call("changed", name)
  end
end

-- `change` is an AccountChange: see requests.py.
function schedules.set(name, change)
  ledger.set_limits(name, change.schedule)
  if not change.schedule and ledger.closure(name) then
    require("limits.lua.lib.rate").reopen(ledger.account(name))
  end
  if change.renew_at then
    redis.call("ZADD", K.renewals, util.int(change.renew_at), name)
  else
    redis.call("ZREM", K.renewals, name)
  end
  local options = ledger.account(name).options
  meta.set("has_caps", options.max_waiting and "1" or meta.fields.has_caps)
  meta.set("has_orders", options.ordered and "1" or meta.fields.has_orders)
  changed(name, change.may_have_increased)
end

-- tenants.lua explains the arguments.
function schedules.set_tenant(key, text)
  for _, name in ipairs(require("limits.lua.lib.tenants").set(key, text)) do
    ledger.reload_limits(name)
    hooks.call("raised", name)
  end
end

function schedules.is_renewal_due()
  return redis.call("ZCOUNT", K.renewals, "-inf", util.int(call.now)) > 0
end

-- Returns {keys, now}, for a caller to work out in a worker's place; or nil.
function schedules.due_renewals()
  local keys = redis.call("ZRANGEBYSCORE", K.renewals, "-inf", util.int(call.now), "LIMIT", 0, 100)
  return keys[1] and { keys = keys, now = call.now } or nil
end

-- One timer does for all rates, since the worker that serves the waiters sets it again.
function schedules.serve_at(time)
  redis.call("ZADD", K.overrides, "LT", util.int(time), ledger.RATE)
  bell.ring_by(time)
end

function schedules.free_at(name, time)
  redis.call("ZADD", K.overrides, "LT", util.int(time), ledger.RATE .. " " .. name)
  bell.ring_by(time)
end

-- Returns whether more are due.
function schedules.fire_timers()
  local now = util.int(call.now)
  local due = redis.call("ZRANGEBYSCORE", K.overrides, "-inf", now, "LIMIT", 0, TIMERS_PER_CALL)
  for _, name in ipairs(due) do
    local account = string.match(name, "^@rate (.*)")
    if account or name == ledger.RATE then
      redis.call("ZREM", K.overrides, name)
      hooks.call("freed", account or name)
    else
      changed(name, true)
    end
  end
  return #due == TIMERS_PER_CALL
end

return schedules
