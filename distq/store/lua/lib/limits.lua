-- Changes to an account's limits, by a write or by the passing of time.
--
--   overrides  zset  account -> when its limits next change
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local state = require("queue.lua.lib.state")
local hooks = require("store.lua.lib.hooks")
local ledger = require("store.lua.lib.ledger")
local wait_queues = require("store.lua.lib.wait_queues")

local TIMERS_PER_CALL = 200

local limits = {}

function limits.changed(name, may_have_increased)
  local account = ledger.account(name)
  if account.changes_at then
    redis.call("ZADD", K.overrides, util.int(account.changes_at), name)
    state.wake_leader_by(account.changes_at)
  else
    redis.call("ZREM", K.overrides, name)
  end
  if may_have_increased then
    wait_queues.activate(wait_queues.of_account(name), account.type.raised)
  end
  if account.type.reported then
    hooks.emit(name)
  end
end

-- Returns whether more are due.
function limits.fire_timers()
  local now = util.int(call.now)
  local due = redis.call("ZRANGEBYSCORE", K.overrides, "-inf", now, "LIMIT", 0, TIMERS_PER_CALL)
  for _, name in ipairs(due) do
    limits.changed(name, true)
  end
  return #due == TIMERS_PER_CALL
end

return limits
