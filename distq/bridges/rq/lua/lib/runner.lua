-- How RQ runs tasks: see tasks/lua/lib/runners.lua. A task here also has these fields:
--
--   prefix               that of RQ's keys, in the application that submitted it
--   ungated, expires_at  see records.lua
--   in_list              it is in `held`
--   counted              see attempts.lua
--   not_before           it has backed off by itself, until then: see feedback.lua
--   due_by               it is debounced, and is due by then however often it is enqueued
--   run                  what checking.lua has seen of its present run
--
--   held:*   zset  for each distq.Queue, the ids of its held jobs in order of arrival
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local leases = require("tasks.lua.lib.leases")
local origins = require("bridges.rq.lua.lib.origins")
local rate_limits = require("bridges.rq.lua.lib.rate_limits")
local records = require("bridges.rq.lua.lib.records")

local DELETED_TTL = 500 -- As long as RQ keeps a result.

local LEASE_MS_FOR_EACH_AHEAD = 20

local runner = { QUEUE_SEARCHED = 1000 }

function runner.lease_on_queue(task, ahead, shortest)
  local left = (task.expires_at or math.huge) - call.now
  return math.max(math.min(ahead * LEASE_MS_FOR_EACH_AHEAD, left), shortest)
end

local function held_key(task)
  return records.key(K.held, task.prefix, task.spec.queue)
end

function runner.unlist(task)
  if task.in_list then
    redis.call("ZREM", held_key(task), records.of(task).id)
    task.in_list = nil
  end
end

function runner.prepare(task)
  local record = records.of(task)
  if record.status ~= "" and not record.is_new then
    records.withdraw(record)
    records.move(record, "created", task.spec.queue or records.HELD_ORIGIN)
    redis.call("HDEL", record.key, "rate_limit_key", "rate_limit_concurrency")
    record.gate = nil
  end
  if record.has_ttl ~= false then
    record.ttl = records.renew_ttl(record, task)
  end
  task.run, task.counted = nil, nil
  rate_limits.join(task)
end

function runner.wait(task)
  local record = records.of(task)
  origins.add(task.prefix, record.origin)
  if task.by_cycle then
    rate_limits.follow_closely(task)
  end
  if record.ttl then
    leases.set(task.key, record.ttl + leases.ROUND_MS)
  end
  if task.spec.queue then
    redis.call(
      "ZADD",
      held_key(task),
      util.int(task.spec.atFront and -task.arrival or task.arrival),
      record.id
    )
    task.in_list = true
  end
end

function runner.is_ready(task)
  return records.unless_expired(task).status == "created" and not rate_limits.newer(task)
end

function runner.deliver(task, queue, devices)
  local record = records.of(task)
  if devices or task.has_notes then
    local link = records.read_link(record)
    link.devices, link.preempted, task.has_notes = devices, nil, devices and true
    redis.call("HSET", record.key, "distq", cjson.encode(link))
  end
  if not task.in_list then
    origins.add(task.prefix, queue)
  end
  if task.rates then
    require("bridges.rq.lua.lib.attempts").begin(task, record)
  end
  runner.unlist(task)
  rate_limits.follow_closely(task)
  local length = records.enqueue(record, queue, task.spec.atFront)
  return runner.lease_on_queue(task, task.spec.atFront and 0 or length, leases.ROUND_MS)
end

function runner.may_recall(task)
  local record = records.of(task)
  local is_waiting = record.status == "queued" or record.status == "created"
  return is_waiting
    and require("bridges.rq.lua.lib.lists").position(
        records.queue_key(record, task.queue),
        record.id
      )
      ~= nil
end

function runner.recall(task)
  local record = records.of(task)
  if not runner.may_recall(task) then
    return false
  end
  if task.rates then
    require("bridges.rq.lua.lib.attempts").count(task, record)
  end
  require("bridges.rq.lua.lib.lists").remove(records.queue_key(record, task.queue), record.id)
  records.move(record, "created", task.queue)
  return true
end

-- The record of a job that a user has deleted says so for a while, unless memory is short.
function runner.cancel(task)
  local record = records.of(task)
  records.withdraw(record)
  if task.leaves_no_record then
    records.delete(record)
  elseif record.status ~= "" then
    records.register(record, "canceled", util.int(call.server_now / 1000))
    if task.stop == "deleted" then
      redis.call("EXPIRE", record.key, DELETED_TTL)
    end
  end
end

-- Leave in RQ's record what it takes to hold the job again, and close the gate to RQ's own requeue.
function runner.finish(task)
  local record = records.of(task)
  runner.unlist(task)
  rate_limits.leave(task)
  if record.status ~= "" then
    local kept =
      { spec = task.spec, ungated = task.ungated, has_notes = task.has_notes, work = task.work }
    local fields = { "distq_task", cjson.encode(kept) }
    fields[3], fields[4] = "distq_ran", task.queue and records.get(record, "started_at") or ""
    if not (task.ungated or record.gate) then
      record.gate = records.INTAKE
      fields[5], fields[6], fields[7], fields[8] =
        "rate_limit_key", record.gate, "rate_limit_concurrency", "-1"
    end
    redis.call("HSET", record.key, unpack(fields))
  end
end

function runner.check(task)
  if task.stop == "deleted" then
    require("bridges.rq.lua.lib.next_runs").review(records.of(task))
  end
  rate_limits.catch_up(task)
  require("bridges.rq.lua.lib.checking").check(task)
end

function runner.fire(task)
  require("bridges.rq.lua.lib.due").fire(task)
end

function runner.count_workers(queue)
  return redis.call("SCARD", records.key(queue.prefix, "workers", queue.name))
end

function runner.workers(queue)
  return require("bridges.rq.lua.lib.workers").of_queue(queue.prefix, queue.name)
end

function runner.length(queue)
  return redis.call("LLEN", records.queue_key(queue, queue.name))
end

function runner.whereabouts(queue, key)
  local id, list = records.id_in(key), records.queue_key(queue, queue.name)
  local fields = redis.pcall("HMGET", records.key(queue.prefix, "job", id), "status", "worker_name")
  local is_taken = fields[1] == "queued"
    and not redis.call("LPOS", list, id, "MAXLEN", runner.QUEUE_SEARCHED)
    and redis.call("LLEN", list) <= runner.QUEUE_SEARCHED
  return fields[1] == "queued", fields[1] == "started" and fields[2], is_taken
end

function runner.requeue(key, at_front)
  return require("bridges.rq.lua.lib.ended").requeue(key, at_front)
end

function runner.amend(key, change)
  return require("bridges.rq.lua.lib.ended").amend(key, change)
end

function runner.survey()
  return require("bridges.rq.lua.lib.survey").run()
end

return runner
