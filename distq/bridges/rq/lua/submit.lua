-- submit: store each job twice in one step, as RQ's held job and as distq's object.
-- Request nonce, checked (against the throttles), and jobs, whose RQ keys are the extra keys:
--           key, record (see jobs.lua), priority, object and gang_object (blobs), ttl (s),
--           first and last (the blobs that are its RQ hash's names and values)
-- Reply   {taken = [positions, from 0, of those whose id RQ has already]}; or {unchecked}
-- include store/lua/jobs.lua
local FIRST_CHECK_MS = 1000

if meta.require_throttle == "1" and not request.checked then
  return { unchecked = true }
end

local function store_object(key, number)
  redis.call("HSET", K.objects, key, blob(number))
  redis.call("HSET", K.versions, key, nonce)
  log_change(key, "put")
end

local function submit(job, rq_key)
  local key, gang, earlier = job.key, job.record.gang, load_job(job.key)
  if earlier then -- RQ has lost its record, and the bridge has not noticed yet.
    end_job(key, earlier, true)
  end
  redis.call("HSET", rq_key, unpack(ARGV, job.first + 2, job.last + 2))
  if job.ttl then
    redis.call("EXPIRE", rq_key, int(job.ttl))
  end
  store_object(key, job.object)
  redis.call("HSET", K.jobs, key, cjson.encode(job.record))
  redis.call("ZADD", K.checks, int(now + FIRST_CHECK_MS), key)
  cause = "added"
  if gang then
    if version_of(gang) == "" then
      store_object(gang, job.gang_object)
    end
    redis.call("ZADD", K.groups, 0, gang .. " " .. key)
    enqueue_gang(gang, job.priority)
  else
    enqueue(key, job.priority, NEW)
  end
end

local taken = {}
take_ended()
for i, job in ipairs(request.jobs) do
  if redis.call("EXISTS", extra_key(i)) == 1 then
    taken[#taken + 1] = i - 1
  else
    submit(job, extra_key(i))
  end
end
local bridge = load_entry(BRIDGE_KEY)
if not bridge or bridge.state == "leased" or bridge.state == "dead" then
  call_bridge()
end
close_books()
return { taken = taken }
