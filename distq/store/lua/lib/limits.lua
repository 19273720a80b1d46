-- Changes to an account's limits, by a write or by the passing of time.
--
--   overrides  zset  account -> when its limits next change; and "@rate" -> when a rate that
--                    somebody waits for next gains room
--   renewals   zset  account -> when its schedule must be worked out further ahead
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local state = require("queue.lua.lib.state")
local hooks = require("store.lua.lib.hooks")
local ledger = require("store.lua.lib.ledger")
local wait_queues = require("store.lua.lib.wait_queues")

local TIMERS_PER_CALL = 200

local limits = {}

local function changed(name, may_have_increased)
  local account = ledger.account(name)
  if account.changes_at then
    redis.call("ZADD", K.overrides, util.int(account.changes_at), name)
    state.wake_leader_by(account.changes_at)
  else
    redis.call("ZREM", K.overrides, name)
  end
  if may_have_increased then
    wait_queues.activate_with_values(name, account.type.raised)
  end
  if account.type.reported then
    hooks.emit(name)
  end
end

-- `change` is an AccountChange: see requests.py.
function limits.set(name, change)
  ledger.set_limits(name, change.schedule)
  if change.renew_at then
    redis.call("ZADD", K.renewals, util.int(change.renew_at), name)
  else
    redis.call("ZREM", K.renewals, name)
  end
  changed(name, change.may_have_increased)
end

function limits.is_renewal_due()
  return redis.call("ZCOUNT", K.renewals, "-inf", util.int(call.now)) > 0
end

-- One timer does for all rates, since whoever serves the waiters sets it again.
function limits.serve_at(time)
  redis.call("ZADD", K.overrides, "LT", util.int(time), ledger.RATE)
  state.wake_leader_by(time)
end

-- Returns whether more are due.
function limits.fire_timers()
  local now = util.int(call.now)
  local due = redis.call("ZRANGEBYSCORE", K.overrides, "-inf", now, "LIMIT", 0, TIMERS_PER_CALL)
  for _, name in ipairs(due) do
    if name == ledger.RATE then
      redis.call("ZREM", K.overrides, name)
      wait_queues.activate_rates()
    else
      changed(name, true)
    end
  end
  return #due == TIMERS_PER_CALL
end

return limits
