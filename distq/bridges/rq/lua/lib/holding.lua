-- Making an RQ job that is due into distq's object. `new` is a `NewJob` of requests.py.
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")
local allocations = require("store.lua.lib.allocations")
local arrivals = require("store.lua.lib.arrivals")
local objects = require("store.lua.lib.objects")
local workloads = require("store.lua.lib.workloads")
local jobs = require("bridges.rq.lua.lib.jobs")
local origins = require("bridges.rq.lua.lib.origins")
local records = require("bridges.rq.lua.lib.records")

local FIRST_CHECK_MS = 1000

local holding = {}

local function tenant_of(new)
  local label = meta.fields.fair_by or ""
  return label ~= "" and ((new.labels or {})[label] or string.match(new.key, "/(.*)/"))
end

-- Its `ttl` starts anew. Returns when that is over, if it has one.
function holding.renew_ttl(record)
  local ttl = tonumber((records.get(record, "ttl"))) or 0
  if ttl <= 0 then
    redis.call("PERSIST", record.key)
    return nil
  end
  redis.call("EXPIRE", record.key, util.int(ttl))
  redis.call("EXPIRE", records.dependencies_key(record), util.int(ttl))
  return call.now + 1000 * ttl
end

function holding.hold(new, record)
  local key, job = new.key, new.record
  records.move(record, "created", job.queue or records.HELD_ORIGIN)
  records.open_gate(record)
  origins.add(job.rq, record.origin)
  job.expires_at = holding.renew_ttl(record)
  objects.put(key, call.blob(new.manifest))
  jobs.save(key, job)
  if new.has_share then
    local allocation = allocations.load(key)
    workloads.join_share(allocation)
    allocations.save(key, allocation)
  end
  jobs.check_held(key, job, FIRST_CHECK_MS)
  if job.queue then
    local place = entries.next_sequence() * (job.front and -1 or 1)
    redis.call("ZADD", jobs.held_key(job.rq, job.queue), util.int(place), record.id)
  end
  if job.gang then
    if objects.version(job.gang) == "" then
      objects.put(job.gang, call.blob(new.gang_manifest))
    end
    objects.add_to_group(job.gang, key)
    workloads.enqueue_gang(job.gang, new.priority, "added")
  else
    arrivals.enqueue(key, new.priority, tenant_of(new))
  end
end

return holding
