-- release: put jobs from the outbox on their RQ queues, as `Queue.enqueue_job` would.
-- Request jobs [[key, RQ id, queue]], at (the time, as RQ writes it)
--         The extra keys are RQ's set of queues, then each job's hash and its queue's list.
-- Resent  A released job has left the outbox, so nothing happens.
-- A job that was cancelled or has expired is not released, and nor is the rest of its gang.
-- include store/lua/jobs.lua
local due, broken_gangs = {}, {}
for i, row in ipairs(request.jobs) do
  local key = row[1]
  if redis.call("HGET", K.outbox, key) == row[3] then
    local job, status = load_job(key), redis.call("HGET", extra_key(2 * i), "status")
    if status == "created" and redis.call("SISMEMBER", K.stopping, key) == 0 then
      due[i] = job
    else
      redis.call("HDEL", K.outbox, key)
      stop_job(key)
      call_bridge()
      broken_gangs[job.gang or ""] = job.gang
    end
  end
end

for i, row in ipairs(request.jobs) do
  local job, key, id, queue = due[i], unpack(row)
  if job and not broken_gangs[job.gang or ""] then
    redis.call("HSET", extra_key(2 * i), "status", "queued", "origin", queue, "enqueued_at", request.at)
    redis.call(job.front and "LPUSH" or "RPUSH", extra_key(2 * i + 1), id)
    redis.call("SADD", extra_key(1), extra_key(2 * i + 1))
    redis.call("ZADD", K.checks, "LT", int(now), key)
  elseif job then
    stop_job(key)
  end
  if job then
    redis.call("HDEL", K.outbox, key)
  end
end
