-- tick: the queue's tick, and also limits that change with time, old meters and
-- reservations, statuses left to take in, and all that tasks have timers for.
-- Reply   {leading, more, sleep (ms), behind = the requeuer has something to do, warnings}
-- Resent  It fires what has fallen due since.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local timers = require("queue.lua.lib.timers")
local meters = require("limits.lua.lib.meters")
local schedules = require("limits.lua.lib.schedules")
local epoch = require("store.lua.lib.epoch")
local hooks = require("store.lua.lib.hooks")
local log = require("store.lua.lib.log")
local reservations = require("store.lua.lib.reservations")
local arrivals = require("waiting.lua.lib.arrivals")

local function run(request)
  if not timers.may_lead(request.candidacy) then
    return { leading = false }
  end
  reservations.sweep()
  local more_timers, more_reports = timers.fire(), reservations.absorb_reports()
  local more_limits, more_meters = schedules.fire_timers(), meters.expire()
  local tasks = { wake_at = math.huge }
  meta.set("ticked_at", call.now)
  hooks.call("ticking", tasks)
  call.flush()
  arrivals.forget_if_drained()
  return {
    leading = true,
    more = more_timers or more_reports or more_limits or more_meters or tasks.more == true,
    has_backlog = tasks.has_backlog,
    warnings = tasks.warnings,
    sleep = timers.sleep(request.candidacy, tasks.wake_at, K.overrides),
    behind = log.head() ~= log.cursor() or not epoch.is_counted() or schedules.is_renewal_due(),
  }
end

return { run = run }
