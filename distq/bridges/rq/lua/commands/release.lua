-- release: put admitted jobs on their RQ queues, as `Queue.enqueue_job` would.
-- Resent  A released job is no longer listed as admitted, so nothing happens.
--
-- A job that was cancelled or has expired is not released, and nor is the rest of its gang.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local jobs = require("bridges.rq.lua.lib.jobs")

local function enqueue(request, admitted, job)
  local list = call.key(admitted.queue_key)
  redis.call(
    "HSET",
    call.key(admitted.job_key),
    "status",
    "queued",
    "origin",
    admitted.queue,
    "enqueued_at",
    request.at
  )
  redis.call(job.front and "LPUSH" or "RPUSH", list, admitted.id)
  redis.call("SADD", call.key(request.queues_key), list)
  redis.call("ZADD", K.checks, "LT", util.int(call.now), admitted.key)
end

local function run(request)
  local due, broken = {}, {}
  for i, admitted in ipairs(request.jobs) do
    local key = admitted.key
    if redis.call("HGET", K.outbox, key) == admitted.queue then
      redis.call("HDEL", K.outbox, key)
      due[i] = jobs.load(key)
      if
        redis.call("HGET", call.key(admitted.job_key), "status") ~= "created"
        or jobs.is_stopping(key)
      then
        broken[due[i].gang or key] = true
      end
    end
  end
  for i, admitted in ipairs(request.jobs) do
    local job = due[i]
    if job and broken[job.gang or admitted.key] then
      jobs.stop({ admitted.key })
    elseif job then
      enqueue(request, admitted, job)
    end
  end
end

return { run = run }
