-- Jobs that go to RQ, from their submission to their end.
--
--   jobs      hash  key -> {uid, gang, front, lost_at, expires_at}, as JSON
--   outbox    hash  key -> the RQ queue that it is admitted to, until it is released to that
--   checks    zset  key -> when to compare it with RQ next
--   stopping  set   keys to cancel or stop in RQ
--   ended     list  "key uid ok|failed", which callbacks append without a script
--
-- The control key "Jobs" is in the queue while there are any. Whoever pops it reconciles them.
-- A gang's jobs are its group (see objects.lua).
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")
local state = require("queue.lua.lib.state")
local objects = require("store.lua.lib.objects")
local wait_queues = require("store.lua.lib.wait_queues")
local workloads = require("store.lua.lib.workloads")

local ENDS_PER_CALL = 250
local CHECK_ONE_HELD_JOB_EVERY_MS = 25

local jobs = { CONTROL_KEY = "Jobs" }

function jobs.load(key)
  local text = redis.call("HGET", K.jobs, key)
  return text and cjson.decode(text) or nil
end

function jobs.is_stopping(key)
  return redis.call("SISMEMBER", K.stopping, key) == 1
end

-- Only a deletion by RQ's own calls leaves no sign of itself, and a release would notice that too.
-- So held jobs are checked at a fixed pace, however many there are, and when their `ttl` is over.
function jobs.check_held(key, job, soonest)
  local delay = math.max(soonest, redis.call("ZCARD", K.checks) * CHECK_ONE_HELD_JOB_EVERY_MS)
  local until_expiry = job.expires_at and math.max(job.expires_at - call.now, soonest)
  redis.call("ZADD", K.checks, util.int(call.now + math.min(delay, until_expiry or delay)), key)
end

function jobs.reconcile_now()
  state.enqueue(jobs.CONTROL_KEY, wait_queues.CONTROL_PRIORITY, entries.NEW, "jobs_changed")
end

function jobs.stop(keys)
  for _, key in ipairs(keys) do
    redis.call("SADD", K.stopping, key)
    redis.call("ZADD", K.checks, 0, key)
  end
  jobs.reconcile_now()
end

-- Free what it held, and leave no trace of it. If it failed, so does the rest of its gang.
function jobs.finish(key, job, failed)
  workloads.remove(key)
  redis.call("HDEL", K.jobs, key)
  redis.call("HDEL", K.outbox, key)
  redis.call("ZREM", K.checks, key)
  local was_stopped = redis.call("SREM", K.stopping, key) == 1
  if job.gang then
    objects.remove_from_group(job.gang, key)
    workloads.enqueue_gang(job.gang, 0, "member_deleted")
    -- One that was stopped for another's failure has nobody left to tell.
    local first = failed and objects.in_group(job.gang, 1)[1]
    if first and not (was_stopped and jobs.is_stopping(first)) then
      jobs.stop(objects.in_group(job.gang))
    end
  end
end

-- Finish the jobs whose callbacks have reported their ends. Returns whether more may be left.
function jobs.finish_reported()
  local notices = redis.call("LPOP", K.ended, ENDS_PER_CALL) or {}
  for _, notice in ipairs(notices) do
    local key, uid, how = string.match(notice, "^(%S+) (%S+) (%a+)$")
    local job = key and jobs.load(key)
    if job and job.uid == uid then
      jobs.finish(key, job, how ~= "ok")
    end
  end
  return #notices == ENDS_PER_CALL
end

return jobs
