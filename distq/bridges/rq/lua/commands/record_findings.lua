-- record_findings: record what a comparison with RQ has found.
-- Reply  {left = how many jobs there are}
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local allocations = require("store.lua.lib.allocations")
local log = require("store.lua.lib.log")
local jobs = require("bridges.rq.lua.lib.jobs")

local NEXT_CHECK_MS = { held = 5000, active = 500, lost = 500 }

local function check_again(key, job, finding)
  -- It may have been placed, or told to stop, since the bridge looked.
  if finding == "held" and not next(allocations.load(key).held) and not jobs.is_stopping(key) then
    jobs.check_held(key, job, NEXT_CHECK_MS.held)
  else
    redis.call("ZADD", K.checks, util.int(call.now + NEXT_CHECK_MS.active), key)
  end
  if (finding == "lost") ~= (job.lost_at ~= nil) then
    job.lost_at = finding == "lost" and call.now or nil
    redis.call("HSET", K.jobs, key, cjson.encode(job))
  end
end

local function run(request)
  log.begin(request.nonce)
  for _, row in ipairs(request.findings) do
    local key, uid, finding = unpack(row)
    local job = jobs.load(key)
    if job and job.uid == uid and NEXT_CHECK_MS[finding] then
      check_again(key, job, finding)
    elseif job and job.uid == uid then
      jobs.finish(key, job, finding ~= "ok")
    end
  end
  for _, key in ipairs(request.canceled or {}) do
    redis.call("ZADD", K.checks, "XX", 0, key)
  end
  if request.cancellations then
    meta.set("cancellations", request.cancellations)
  end
  return { left = redis.call("ZCARD", K.checks) }
end

return { run = run }
