-- due: what the bridge's round has to do.
-- Reply   {now, outbox = {key: queue}, jobs = [[key, uid, stopping, lost_at or 0]], more}
-- include store/lua/jobs.lua
local CHECKS_PER_CALL = 1000

local jobs = redis.call("ZRANGEBYSCORE", K.checks, "-inf", int(now), "LIMIT", 0, CHECKS_PER_CALL)
for i, key in ipairs(jobs) do
  local job = load_job(key)
  jobs[i] = { key, job.uid, redis.call("SISMEMBER", K.stopping, key) == 1, job.lost_at or 0 }
end
return { now = now, outbox = read_hash(K.outbox), jobs = jobs, more = #jobs == CHECKS_PER_CALL }
