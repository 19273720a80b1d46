-- checked: record what the bridge's round has found.
-- Request nonce, jobs [[key, uid, finding]]: a finding is ok or failed if the job has ended, and
--         otherwise held, active, or lost (RQ has it as queued, but it is on no queue)
-- Reply   {left = how many jobs there are}
-- include store/lua/jobs.lua
local NEXT_CHECK_MS = { held = 5000, active = 500, lost = 500 }

for _, row in ipairs(request.jobs) do
  local key, uid, finding = unpack(row)
  local job = load_job(key)
  if job and job.uid == uid and not NEXT_CHECK_MS[finding] then
    end_job(key, job, finding ~= "ok")
  elseif job and job.uid == uid then
    -- It may have been placed, or told to stop, since the bridge looked.
    local idle = redis.call("HEXISTS", K.decisions, key) + redis.call("SISMEMBER", K.stopping, key) == 0
    local delay = idle and NEXT_CHECK_MS[finding] or NEXT_CHECK_MS.active
    redis.call("ZADD", K.checks, int(now + delay), key)
    if (finding == "lost") ~= (job.lost_at ~= nil) then
      job.lost_at = finding == "lost" and now or nil
      redis.call("HSET", K.jobs, key, cjson.encode(job))
    end
  end
end
close_books()
return { left = redis.call("ZCARD", K.checks) }
