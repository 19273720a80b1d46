-- read_due: what there is to reconcile.
-- Reply  the fields of `Due` in requests.py
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local jobs = require("bridges.rq.lua.lib.jobs")
local later = require("bridges.rq.lua.lib.later")
local origins = require("bridges.rq.lua.lib.origins")
local records = require("bridges.rq.lua.lib.records")

local CHECKS_PER_CALL, INTAKE_PER_CALL = 500, 125

local function describe(key, job)
  local record = jobs.record_of(key, job)
  local worker, started_at, timeout = records.get(record, "worker_name", "started_at", "timeout")
  return {
    key = key,
    uid = job.uid,
    prefix = job.rq,
    is_prefix_guessed = job.guessed,
    status = record.status,
    queue = jobs.is_released(key, job) and (job.on or record.origin) or nil,
    is_admitted = redis.call("HEXISTS", K.outbox, key) == 1,
    worker = worker or nil,
    started_at = started_at or nil,
    timeout = tonumber(timeout),
    is_stopping = jobs.is_stopping(key),
    in_gang = job.gang ~= nil,
    lost_for = job.lost_at and call.now - job.lost_at,
    last_sign = job.last_sign,
    preempted_for = job.preempted_at and call.now - job.preempted_at,
    is_unstoppable = job.unstoppable,
  }
end

local function run(request)
  local now, unreleased, intake = util.int(call.now), {}, {}
  local due = redis.call("ZRANGEBYSCORE", K.checks, "-inf", now, "LIMIT", 0, CHECKS_PER_CALL)
  for i, key in ipairs(due) do
    due[i] = describe(key, jobs.load(key, request.default_prefix))
  end
  for key, destination in pairs(util.read_hash(K.outbox)) do
    unreleased[#unreleased + 1] = { key, destination }
  end
  for _, prefix in ipairs(origins.prefixes()) do
    for _, id in ipairs(later.intake(prefix, INTAKE_PER_CALL)) do
      intake[#intake + 1] = { prefix, id }
    end
  end
  return {
    unreleased = util.or_nil(unreleased),
    jobs = util.or_nil(due),
    intake = util.or_nil(intake),
  }
end

return { run = run }
