-- convert_jobs: make tasks of the RQ jobs of formats 1 to 3. format_3.py has the order of the
-- steps.
--
--   jobs      hash  key -> {uid, rq, ungated, gang, front, queue, on, devices, deleted, told_at,
--                   told_run, preempted_at, unstoppable}, as JSON. Each also had an object.
--   outbox    hash  the keys that were admitted, but not yet put on a queue
--   stopping  set   the keys that were to be cancelled or stopped
--   ended     list  "key uid ok|failed|preempted" and other notices, from callbacks
--   checks    zset  what `leases` is now
--   timers    zset  "prefix id" -> when a scheduled job is due. One that is left over is taken for
--                   an empty group of the present `timers`, and goes when its time comes.
--   adopted   zset  the tasks that are yet to be settled: first those with room, then by arrival
--
-- Reply   {more = the step is not done}
-- Resent  Each operation takes away what it has converted.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")
local allocations = require("store.lua.lib.allocations")
local objects = require("store.lua.lib.objects")
local workloads = require("store.lua.lib.workloads")
local admission = require("tasks.lua.lib.admission")
local cycles = require("tasks.lua.lib.cycles")
local devices = require("tasks.lua.lib.devices")
local leases = require("tasks.lua.lib.leases")
local lifecycle = require("tasks.lua.lib.lifecycle")
local pools = require("tasks.lua.lib.pools")
local queues = require("tasks.lua.lib.queues")
local review = require("tasks.lua.lib.review")
local routes = require("tasks.lua.lib.routes")
local stored = require("tasks.lua.lib.stored")
local abandoning = require("bridges.rq.lua.lib.abandoning")
local ended = require("bridges.rq.lua.lib.ended")
local lists = require("bridges.rq.lua.lib.lists")
local origins = require("bridges.rq.lua.lib.origins")
local rate_limits = require("bridges.rq.lua.lib.rate_limits")
local records = require("bridges.rq.lua.lib.records")
local runner = require("bridges.rq.lua.lib.runner")

local BEHIND_ALL = 2 ^ 48
local OUTCOMES = { ok = "finished", failed = "failed" }
local NOT_DUE = { scheduled = true, deferred = true, ready_to_enqueue = true }

local operations = {}

-- Give a record the present link and callbacks, which a held job did not always have.
local function relink(request, record, key, spec, may_be_victim)
  local link = records.read_link(record)
  for _, event in ipairs({ "success", "failure", "stopped" }) do
    local field, own = event .. "_callback_name", "distq.bridges.rq.hooks.on_" .. event
    local name = records.get(record, field)
    if name ~= own then
      link["on_" .. event] = name ~= "" and name or nil
      redis.call("HSET", record.key, field, own)
    end
  end
  link.key, link.partition, link.report = key, request.partition, request.report
  link.queue, link.gate, link.ended = spec.queue, nil, nil
  if may_be_victim then
    link.ended = link.marker -- An RQ worker of 0.2.0 dies if it cannot push a victim's notice.
  else
    link.uid, link.marker = nil, nil
  end
  redis.call("HSET", record.key, "distq", cjson.encode(link))
  redis.call("HDEL", record.key, "distq_manifest", "distq_namespace")
  return (link.devices or link.preempted) and true or nil
end

function operations.read_notices(request)
  for _, notice in ipairs(redis.call("LPOP", K.ended, request.count) or {}) do
    local key, uid, how = string.match(notice, "^(%S+) (%S+) (%a+)$")
    local job = cjson.decode(key and redis.call("HGET", K.jobs, key) or "{}")
    if key and job.uid == uid and not job.preempted_at then
      job.outcome = OUTCOMES[how]
      redis.call("HSET", K.jobs, key, cjson.encode(job))
    end
  end
  return redis.call("EXISTS", K.ended) == 1
end

-- A job had its arrival from its first cycle on. Before that it was behind all that had one.
local function note_arrival(task, allocation)
  local wait, entry = allocation.wait or {}, entries.load(task.key) or {}
  local ranked = wait.rank and tonumber(string.sub(wait.rank, -entries.SEQUENCE_WIDTH), 16)
  local list = task.spec.queue and records.key(K.held, task.prefix, task.spec.queue)
  local listed = list and redis.call("ZSCORE", list, records.of(task).id)
  task.arrival = allocation.arrival or (ranked ~= 0 and ranked or nil)
  task.since, task.in_list = wait.since or entry.since or call.now, listed and true or nil
  return task.arrival or BEHIND_ALL + math.abs(listed or entry.arrival or 0)
end

local function keep_room(task, job, charges)
  local record, name = records.of(task), nil
  for account in pairs(charges) do
    name = name or string.match(account, "^Pool/(.*)")
  end
  lifecycle.admit(task, name or pools.on_queue(job.on or record.origin))
  task.arrival, task.devices = task.arrival or 1, job.devices -- If recalled, it goes first.
  task.run = job.told_at and { told_at = job.told_at, told_run = job.told_run }
  if record.status ~= "created" or redis.call("HEXISTS", K.outbox, task.key) == 0 then
    local is_named = record.origin ~= "" and record.origin ~= records.HELD_ORIGIN
    task.queue = job.on
      or (is_named and record.origin)
      or (pools.named(task.pool) or {}).queue
      or task.pool
    queues.add(task)
  end
  for _, field in ipairs({ unpack(pools.named(task.pool) and task.devices or {}) }) do
    local _, by_queue = devices.fields(pools.named(task.pool), string.match(field, " (.*)"))
    redis.call("HSET", K.devices, by_queue, task.key)
    table.insert(task.devices, by_queue)
  end
  leases.set(task.key, 0)
end

-- The job becomes a task that needs a cycle, since that has an object and a claim just as it had.
local function adopt(request, key, spec, job)
  local task = { key = key, spec = spec or {}, state = "held", by_cycle = true, runner = "rq" }
  task.prefix, task.ungated = job.rq or request.prefix, job.ungated or not job.rq or nil
  task.spec.atFront, task.outcome = job.front or nil, job.outcome
  task.spec.gang = job.gang and task.spec.gang
  local record, allocation = records.of(task), allocations.load(key)
  local order = note_arrival(task, allocation)
  if next(allocation.held) then
    keep_room(task, job, allocation.held)
    order = 0
  end
  if redis.call("SISMEMBER", K.stopping, key) == 1 then
    task.stop = job.gang and not job.deleted and "gang" or "deleted"
  elseif job.preempted_at and not job.unstoppable then
    task.stop = "preempted"
  end
  if record.status ~= "" then
    task.has_notes = relink(request, record, key, task.spec, task.queue and task.spec.preemptible)
  end
  origins.add(task.prefix, task.queue or task.spec.queue or records.HELD_ORIGIN)
  stored.save(task)
  task.has_no_spec = not spec or nil
  redis.call("ZADD", K.adopted, util.int(order), key)
end

function operations.adopt(request)
  for key, spec in pairs(request.specs) do
    local text = redis.call("HGET", K.jobs, key)
    if text then
      adopt(request, key, spec, cjson.decode(text))
      redis.call("HDEL", K.jobs, key)
    end
  end
end

local function settle_admitted(task)
  if task.spec.gang or routes.share_of(task) then
    cycles.put_object(task)
  elseif not task.has_no_spec then
    objects.remove(task.key)
    workloads.dequeue(task.key)
    task.by_cycle = nil
    stored.list(task, true)
  end
  if not (task.queue or task.stop or task.spec.gang) then
    lifecycle.deliver({ task }, pools.named(task.pool))
  end
end

local function settle(task)
  local record, outcome = records.of(task), task.outcome
  task.outcome, task.arrival = nil, task.arrival or meta.next_sequence()
  stored.save(task)
  if outcome then
    lists.remove(records.queue_key(record, task.queue), record.id)
    return lifecycle.finish(task, outcome == "failed" and task.stop and "stopped" or outcome)
  end
  rate_limits.join(task)
  if task.state ~= "held" then
    rate_limits.follow_closely(task)
    settle_admitted(task)
  elseif task.has_no_spec then
    lifecycle.finish(task, "failed")
    redis.call("HDEL", record.key, "distq_task") -- A requeue would be under no limits.
    return record.status == "created"
      and abandoning.fail(record, record.origin, abandoning.NOT_OURS)
  elseif allocations.load(task.key).wait and not routes.of(task).name then
    rate_limits.follow_closely(task)
    cycles.put_object(task)
  else
    admission.place(task, true)
  end
  if task.stop and task.state ~= "stopping" then
    lifecycle.stop(task, task.stop)
  else
    runner.check(task)
  end
end

-- This may end a gang, so all its members must be tasks by now.
function operations.settle(request)
  -- Which filters the workers have is not known until one starts.
  meta.set("has_plugins", meta.fields.pools and "1")
  local page = redis.call("ZPOPMIN", K.adopted, request.count)
  for i = 1, #page, 2 do
    local task = stored.load(page[i])
    if task then
      leases.isolating(task, settle)
    end
  end
  return #page > 0
end

-- A job that was not due, or had ended, was stored only in RQ's record.
local function convert_record(request, record, key, spec)
  local is_gated = records.is_gated(record) or records.read_link(record).gate
  local kept = { spec = spec, ungated = not is_gated or nil }
  spec.atFront = records.get(record, "enqueue_at_front") == "1" or nil
  kept.has_notes = relink(request, record, key, spec)
  redis.call("HSET", record.key, "distq_task", cjson.encode(kept))
  if (NOT_DUE[record.status] or records.is_in_intake(record)) and not stored.load(key) then
    local timer, due = record.prefix .. " " .. record.id, nil
    if record.status == "scheduled" then
      due = tonumber(redis.call("ZSCORE", K.timers, timer)) or call.now
    end
    redis.call("ZREM", K.timers, timer)
    lifecycle.defer(ended.revive(key, record), due)
  end
end

function operations.convert_records(request)
  for key, spec in pairs(request.specs) do
    local record = records.load(request.prefix, records.id_in(key))
    if records.read_link(record).ended == K.ended then
      convert_record(request, record, key, spec)
    end
  end
end

function operations.clear_up()
  redis.call("UNLINK", K.outbox, K.checks, K.stopping, K.ended)
  workloads.dequeue("Jobs")
  for _, field in ipairs({ "rq_surveys", "rq_jobs_cursor", "rq_expected_at" }) do
    meta.set(field, nil)
  end
  meta.set("has_tasks", meta.fields.rq_prefixes and "1")
  review.begin({ recount = true })
end

function operations.count_admitted()
  review.step()
  return meta.fields.review_admitted ~= nil
end

-- No other script serves during a migration, and there may be no worker to do so after it.
function operations.serve()
  return meta.fields.waiting_tasks and meta.fields.paused ~= "1" and not admission.serve()
end

local function run(request)
  return { more = operations[request.op](request) or false }
end

return { run = run }
