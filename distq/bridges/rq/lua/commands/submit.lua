-- submit: store each job twice in one step, as RQ's held job and as distq's object.
-- Reply  {taken = [positions, from 0, of those whose id RQ has already]}; or {unchecked}
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")
local arrivals = require("store.lua.lib.arrivals")
local log = require("store.lua.lib.log")
local objects = require("store.lua.lib.objects")
local workloads = require("store.lua.lib.workloads")
local jobs = require("bridges.rq.lua.lib.jobs")

local FIRST_CHECK_MS = 1000

local function store_in_rq(job)
  local fields = {}
  for i, position in ipairs(job.fields) do
    fields[i] = call.blob(position)
  end
  redis.call("HSET", call.key(job.job_key), unpack(fields))
  if job.ttl then
    redis.call("EXPIRE", call.key(job.job_key), util.int(job.ttl))
  end
end

local function tenant_of(job)
  local label = meta.fields.fair_by or ""
  return label ~= "" and ((job.labels or {})[label] or string.match(job.key, "/(.*)/"))
end

local function submit(job)
  local key, gang, earlier = job.key, job.record.gang, jobs.load(job.key)
  if earlier then -- RQ has lost its record, and the bridge has not noticed yet.
    jobs.finish(key, earlier, true)
  end
  store_in_rq(job)
  objects.put(key, call.blob(job.manifest))
  job.record.expires_at = job.ttl and call.now + 1000 * job.ttl
  redis.call("HSET", K.jobs, key, cjson.encode(job.record))
  jobs.check_held(key, job.record, FIRST_CHECK_MS)
  if gang then
    if objects.version(gang) == "" then
      objects.put(gang, call.blob(job.gang_manifest))
    end
    objects.add_to_group(gang, key)
    workloads.enqueue_gang(gang, job.priority, "added")
  else
    arrivals.enqueue(key, job.priority, tenant_of(job))
  end
end

local function run(request)
  if meta.fields.require_throttle == "1" and not request.checked then
    return { unchecked = true }
  end
  log.begin(request.nonce)
  jobs.finish_reported()
  local taken = {}
  for i, job in ipairs(request.jobs) do
    if redis.call("EXISTS", call.key(job.job_key)) == 1 then
      taken[#taken + 1] = i - 1
    else
      submit(job)
    end
  end
  local control = entries.load(jobs.CONTROL_KEY)
  if not control or control.state == "leased" or control.state == "dead" then
    jobs.reconcile_now()
  end
  return { taken = taken }
end

return { run = run }
