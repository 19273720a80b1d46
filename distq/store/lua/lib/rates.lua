-- Rates: at most so many admissions in any interval. The ledger treats admissions as one more
-- resource, whose usage is the number of recent ones.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local admissions = require("store.lua.lib.admissions")
local amounts = require("store.lua.lib.amounts")
local ledger = require("store.lua.lib.ledger")
local limits = require("store.lua.lib.limits")

local RATE, ONE_ADMISSION = ledger.RATE, { [ledger.RATE] = "1000" }
local EXPIRED_PER_CALL = 1000

local rates = {}

-- A workload that takes more of an account is one admission to it. Python has a twin of this.
function rates.with_admission(growth)
  local requested = {}
  for name, more in pairs(growth) do
    requested[name] = more
    if ledger.account(name).rate then
      requested[name] = {}
      amounts.add_all(requested[name], more, 1)
      amounts.add_all(requested[name], ONE_ADMISSION, 1)
    end
  end
  return requested
end

function rates.spend(requested)
  for name, wanted in pairs(requested) do
    for _ = 1, (wanted[RATE] or 0) / 1000 do
      admissions.add(name, ledger.account(name).rate.keep)
    end
  end
end

-- It waits. If that is for a rate, have the waiters served when the rate next gains room.
function rates.set_timer(requested, nominated)
  for name, wanted in pairs(requested) do
    if
      wanted[RATE] and not ledger.is_available({ [name] = { [RATE] = wanted[RATE] } }, nominated)
    then
      local interval = ledger.account(name).rate.interval
      local first = interval and admissions.first(name, call.now - interval)
      if first then
        limits.serve_at(first + interval)
      end
    end
  end
end

-- Clear out the accounts that have gone quiet. Returns whether more are due.
function rates.expire()
  local budget, now = EXPIRED_PER_CALL, util.int(call.now)
  while budget > 0 do
    local name = redis.call("ZRANGEBYSCORE", K.expiries, "-inf", now, "LIMIT", 0, 1)[1]
    if not name then
      return false
    end
    local rate = ledger.account(name).rate
    local keep = rate and rate.keep or 0
    budget = budget - 10 - admissions.expire(name, keep)
    local first = admissions.first(name, -1)
    if first then
      redis.call("ZADD", K.expiries, util.int(first + keep), name)
    else
      redis.call("ZREM", K.expiries, name)
    end
  end
  return true
end

return rates
