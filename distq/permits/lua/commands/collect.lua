-- collect: all that a caller does for its permits in the background. It is the caller's heartbeat.
-- Reply  {grants, lost = [keys], stopping = [keys], sleep (ms), has_leader, needs_upkeep,
--        warnings}, and `waiting` = [keys] if fewer wait than it has `expected`
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local epoch = require("store.lua.lib.epoch")
local lifecycle = require("tasks.lua.lib.lifecycle")
local stored = require("tasks.lua.lib.stored")
local callers = require("tasks.lua.lib.callers")
local marks = require("permits.lua.lib.marks")
local grants = require("permits.lua.lib.grants")
local runner = require("permits.lua.lib.runner")
local timekeeping = require("tasks.lua.lib.timekeeping")

local CLAIMED_PER_CALL, NOTHING = 64, {}

-- Returns the keys of those that have lapsed.
local function renew(keys)
  local lost = {}
  for _, key in ipairs(keys) do
    local task = stored.load(key)
    if task and task.ends_at then
      runner.renew(task)
    else
      lost[#lost + 1] = key
    end
  end
  return util.or_nil(lost)
end

local function claim_all(caller)
  local claimed = {}
  repeat
    call.run_postponed()
    local keys = marks.of(caller, marks.GRANTED, CLAIMED_PER_CALL - #claimed)
    for _, key in ipairs(keys) do
      local task = stored.load(key)
      if task then
        claimed[#claimed + 1] = grants.claim(task)
      else
        marks.set({ key = key, caller = caller, mark = marks.GRANTED }, nil)
      end
    end
  until not keys[1] or #claimed == CLAIMED_PER_CALL
  return claimed
end

local function run(request)
  local caller, reply = request.caller, {}
  callers.present = caller
  callers.beat(caller)
  timekeeping.interrupt(caller)
  local ended = request.ended and stored.load(request.ended)
  if ended then
    lifecycle.finish(ended, "finished")
  end
  reply.lost = renew(request.renewed or NOTHING)
  reply.warnings = select(2, timekeeping.fire())
  local claimed = claim_all(caller)
  call.run_postponed()
  local waiting, has_more = marks.count_waiting(caller), #claimed == CLAIMED_PER_CALL
  if not has_more and waiting + #claimed < (request.expected or 0) then
    reply.waiting = marks.of(caller, marks.WAITING)
  end
  if waiting > 0 or has_more then
    reply.sleep = timekeeping.plan(caller)
    reply.sleep = has_more and 0 or reply.sleep
  else
    callers.forget(caller)
    timekeeping.fill_vacancy()
  end
  reply.grants = util.or_nil(claimed)
  reply.stopping = util.or_nil(marks.of(caller, marks.STOPPING))
  reply.has_leader = timekeeping.has_leader()
  reply.needs_upkeep = not reply.has_leader
    and (not epoch.is_counted() or require("limits.lua.lib.schedules").is_renewal_due())
  return reply
end

return { run = run }
