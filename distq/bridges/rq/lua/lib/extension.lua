-- What the bridge to RQ adds to a partition's scripts.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")
local queue_hooks = require("queue.lua.lib.hooks")
local hooks = require("store.lua.lib.hooks")
local objects = require("store.lua.lib.objects")
local jobs = require("bridges.rq.lua.lib.jobs")
local origins = require("bridges.rq.lua.lib.origins")
local records = require("bridges.rq.lua.lib.records")

table.insert(queue_hooks.control_keys, jobs.CONTROL_KEY)

-- A callback sets the marker, so a worker pops; and the capacity is free by the time that it does.
table.insert(queue_hooks.before_pop, function()
  -- A worker of the first release drops the control key when no job is left.
  if meta.fields.rq_prefixes and redis.call("HEXISTS", K.entries, jobs.CONTROL_KEY) == 0 then
    jobs.reconcile_now()
  end
  return jobs.finish_reported()
end)

table.insert(hooks.admitted, function(key, destination)
  if redis.call("HEXISTS", K.jobs, key) == 1 then
    redis.call("HSET", K.outbox, key, destination)
  end
end)

table.insert(hooks.deleting, function(key)
  local text = redis.call("HGET", K.jobs, key)
  if text then
    local job = cjson.decode(text)
    job.deleted = true
    jobs.save(key, job)
    jobs.stop({ key })
  end
  return text
end)

table.insert(hooks.evicting, function(key)
  local job = jobs.load(key)
  if job then
    jobs.preempt(key, job)
  end
  return job and true
end)

table.insert(hooks.backlog, function(backlog)
  backlog.due = backlog.due + redis.call("LLEN", K.ended)
  backlog.undelivered = backlog.undelivered
    + redis.call("HLEN", K.outbox)
    + redis.call("SCARD", K.stopping)
    + redis.call("ZCOUNT", K.timers, "-inf", util.int(call.now))
  for _, prefix in ipairs(origins.prefixes()) do
    backlog.undelivered = backlog.undelivered
      + redis.call("LLEN", records.key(prefix, "queue", records.INTAKE))
      + redis.call("ZCARD", records.gated_key(prefix))
  end
end)

local function check_job(key, report)
  local job = jobs.load(key)
  if objects.version(key) == "" then
    report(key, "it has a job's record, but no whole object")
  end
  local is_checked = redis.call("ZSCORE", K.checks, key) or (job.queue and not job.on)
  if not is_checked or not entries.load(jobs.CONTROL_KEY) then
    report(key, "nobody would notice the end of this job")
  end
end

local function check_device(field, report)
  local key = redis.call("HGET", K.devices, field)
  if not (jobs.load(key) or {}).on then
    report(key, "it has the device " .. field .. ", but is not released")
  end
end

table.insert(hooks.audits, { "HSCAN", K.jobs, check_job })
table.insert(hooks.audits, { "HSCAN", K.devices, check_device })

return {}
