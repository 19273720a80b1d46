-- read_due: what there is to reconcile.
-- Reply  {now, unreleased = {key: queue}, jobs = [[key, uid, stopping, lost_at or 0]], more,
--        cancellations = how far RQ's cancelled jobs have been read}
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local jobs = require("bridges.rq.lua.lib.jobs")

local CHECKS_PER_CALL = 1000

local function run()
  local due =
    redis.call("ZRANGEBYSCORE", K.checks, "-inf", util.int(call.now), "LIMIT", 0, CHECKS_PER_CALL)
  for i, key in ipairs(due) do
    local job = jobs.load(key)
    due[i] = { key, job.uid, jobs.is_stopping(key), job.lost_at or 0 }
  end
  return {
    now = call.now,
    unreleased = util.read_hash(K.outbox),
    jobs = due,
    cancellations = meta.fields.cancellations,
    more = #due == CHECKS_PER_CALL,
  }
end

return { run = run }
