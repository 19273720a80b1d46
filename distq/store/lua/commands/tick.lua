-- tick: the queue's tick, and also limits that change with time, old admissions and
-- reservations, and statuses left to take in.
-- Reply   {leading, more, sleep (ms), behind = the requeuer has something to do}
-- Resent  It fires what has fallen due since.
local K = require("keys")
local call = require("redis.lua.lib.call")
local timers = require("queue.lua.lib.timers")
local arrivals = require("store.lua.lib.arrivals")
local epoch = require("store.lua.lib.epoch")
local limits = require("store.lua.lib.limits")
local log = require("store.lua.lib.log")
local rates = require("store.lua.lib.rates")
local reservations = require("store.lua.lib.reservations")

local function run(request)
  if not timers.may_lead(request.candidacy) then
    return { leading = false }
  end
  reservations.sweep()
  local more_timers, more_reports = timers.fire(), reservations.absorb_reports()
  local more_limits, more_admissions = limits.fire_timers(), rates.expire()
  call.flush()
  arrivals.forget_if_drained()
  return {
    leading = true,
    more = more_timers or more_reports or more_limits or more_admissions,
    sleep = timers.sleep(request.candidacy, K.overrides),
    behind = log.head() ~= log.cursor() or not epoch.is_counted() or limits.is_renewal_due(),
  }
end

return { run = run }
