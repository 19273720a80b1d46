-- submit: store RQ's record of each job and, if it is due, distq's object, in one step.
-- Reply  {taken, deferred: positions from 0}; or {unchecked}
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local entries = require("queue.lua.lib.entries")
local log = require("store.lua.lib.log")
local holding = require("bridges.rq.lua.lib.holding")
local jobs = require("bridges.rq.lua.lib.jobs")
local later = require("bridges.rq.lua.lib.later")
local records = require("bridges.rq.lua.lib.records")

local ANY_THAT_IS_NOT_RUNNING = "*"
local SOONER_THAN_A_ROUND_MS = 1000

-- A run writes its end into whichever record has its id. So unless the id is unused, the caller
-- must have looked for a run, and must name what it saw.
local function is_free(new, record, earlier)
  if record.status == "" and not (earlier and jobs.is_released(new.key, earlier)) then
    return true
  elseif new.replaces == ANY_THAT_IS_NOT_RUNNING then
    return record.status ~= "started"
  end
  return new.replaces == record.status .. " " .. (records.get(record, "created_at") or "")
end

-- Returns the part of its link that still holds.
local function make_way(new, record, earlier)
  local key = record.status ~= "" and records.distq_key(record) or new.key
  earlier = key == new.key and earlier or jobs.load(key, record.prefix)
  if earlier then
    local takes_its_place = record.status == "created" and earlier.gang == new.record.gang
    jobs.finish(key, earlier, record.status ~= "finished" and not takes_its_place)
  end
  if not records.withdraw(record) and earlier and earlier.on then
    redis.call("LREM", records.queue_key(record, earlier.on), 1, record.id)
  end
  local link = new.again and records.read_link(record) or nil
  redis.call("DEL", record.key, records.dependencies_key(record))
  if not new.again then
    redis.call("DEL", records.key(record.prefix, "results", record.id))
  end
  return link
end

local function store(new, record, link)
  local fields = {}
  for i, position in ipairs(new.fields) do
    fields[i] = call.blob(position)
  end
  records.set(record, unpack(fields))
  record.origin = new.record.queue or records.INTAKE
  local due = new.at or (new.after and call.now + new.after)
  if (due or new.has_dependencies) and new.record.queue and not new.record.ungated then
    records.close_gate(record)
  end
  local is_deferred = not due and new.has_dependencies and later.defer(record)
  if due or is_deferred or link or new.serializer then
    link = link or {}
    link.serializer, link.queue = new.serializer, new.record.queue
    link.gate = not new.record.ungated and records.INTAKE or nil
    link.uid = not (due or is_deferred) and new.record.uid or nil
    records.write_link(record, new.key, link)
  end
  if not (due or is_deferred) then
    return holding.hold(new, record)
  end
  records.set(record, "distq_manifest", call.blob(new.manifest))
  if due then
    later.schedule(record, due)
  else
    holding.renew_ttl(record)
  end
  if due and due < call.now + SOONER_THAN_A_ROUND_MS then
    jobs.reconcile_now()
  end
end

local function run(request)
  if meta.fields.require_throttle == "1" and not request.checked then
    return { unchecked = true }
  end
  log.begin(request.nonce)
  jobs.finish_reported()
  local taken, deferred = {}, {}
  for i, new in ipairs(request.jobs) do
    local prefix, queue = new.record.rq, new.record.queue
    local record, earlier = records.load(prefix, jobs.id_of(new.key)), jobs.load(new.key, prefix)
    if is_free(new, record, earlier) then
      store(new, record, (earlier or record.status ~= "") and make_way(new, record, earlier))
      deferred[#deferred + 1] = record.status == "deferred" and i - 1 or nil
    else
      taken[#taken + 1] = i - 1
    end
    if queue then
      redis.call("SADD", records.key(prefix, "queues"), records.queue_key(record, queue))
    end
  end
  local control = entries.load(jobs.CONTROL_KEY)
  if not control or control.state == "leased" or control.state == "dead" then
    jobs.reconcile_now()
  end
  return { taken = taken, deferred = deferred }
end

return { run = run }
