-- What the bridge to RQ adds to a partition's scripts.
local K = require("keys")
local entries = require("queue.lua.lib.entries")
local queue_hooks = require("queue.lua.lib.hooks")
local hooks = require("store.lua.lib.hooks")
local objects = require("store.lua.lib.objects")
local jobs = require("bridges.rq.lua.lib.jobs")

table.insert(queue_hooks.control_keys, jobs.CONTROL_KEY)

-- A callback sets the marker, so a worker pops; and the capacity is free by the time that it does.
table.insert(queue_hooks.before_pop, jobs.finish_reported)

table.insert(hooks.admitted, function(key, queue)
  if redis.call("HEXISTS", K.jobs, key) == 1 then
    redis.call("HSET", K.outbox, key, queue)
  end
end)

table.insert(hooks.deleting, function(key)
  local is_job = redis.call("HEXISTS", K.jobs, key) == 1
  if is_job then
    jobs.stop({ key })
  end
  return is_job
end)

table.insert(hooks.backlog, function(backlog)
  backlog.due = backlog.due + redis.call("LLEN", K.ended)
  backlog.undelivered = backlog.undelivered
    + redis.call("HLEN", K.outbox)
    + redis.call("SCARD", K.stopping)
end)

table.insert(hooks.audits, {
  "HSCAN",
  K.jobs,
  function(key, report)
    if objects.version(key) == "" then
      report(key, "it has a job's record, but no whole object")
    end
    if not redis.call("ZSCORE", K.checks, key) or not entries.load(jobs.CONTROL_KEY) then
      report(key, "nobody would notice the end of this job")
    end
  end,
})

return {}
