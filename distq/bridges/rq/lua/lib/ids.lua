-- A new job under an id that has been used. A run writes its end into whichever record has its id,
-- so the id is never given away while the job runs: see next_runs.lua.
local objects = require("store.lua.lib.objects")
local lifecycle = require("tasks.lua.lib.lifecycle")
local states = require("tasks.lua.lib.states")
local stored = require("tasks.lua.lib.stored")
local ended = require("bridges.rq.lua.lib.ended")
local lists = require("bridges.rq.lua.lib.lists")
local rate_limits = require("bridges.rq.lua.lib.rate_limits")
local records = require("bridges.rq.lua.lib.records")
local workers = require("bridges.rq.lua.lib.workers")

local ids = {}

function ids.earlier_task(new, record)
  return stored.load(records.task_key(record) or new.key)
end

local function is_on_its_queue(record, earlier)
  return earlier
    and earlier.queue
    and lists.position(records.queue_key(record, earlier.queue), record.id)
end

function ids.is_running(record, earlier)
  local status, queue = record.status, earlier and earlier.queue or record.origin
  local has_room = earlier and states.has_room(earlier)
  if status == "" and not has_room then
    return false
  elseif status ~= "" and status ~= "canceled" and status ~= "queued" then
    return status == "started" or (has_room and select(2, workers.executions(record, queue)))
  end
  return not is_on_its_queue(record, earlier)
    and (workers.running(record, queue) or workers.is_being_taken(record, queue))
end

-- A worker with several queues leaves no trace between its pop and its start.
local function may_be_taken(record, earlier)
  return record.status == "queued"
    and earlier
    and earlier.queue
    and not is_on_its_queue(record, earlier)
    and workers.that_may_serve(record.prefix, earlier.queue)[1]
end

-- With `replace`, the new job takes over from one that has not ended.
function ids.judge(new, record, replace)
  local is_over = record.status == "" or ended.STATUSES[record.status]
  if not new.again and new.created_at == records.get(record, "created_at") then
    return "resent" -- A failover has lost the first reply, and not all that followed from it.
  elseif new.unique and record.status ~= "" and (replace or not is_over) then
    return "duplicate"
  elseif not (is_over or replace) then
    return records.task_key(record) == new.key and "kept" or "elsewhere"
  end
  local earlier = ids.earlier_task(new, record)
  return (ids.is_running(record, earlier) or may_be_taken(record, earlier)) and "running" or "free"
end

-- The options that a job had, with those of `names` taken from the new `spec`.
local function laid_over(known, spec, names)
  local merged = cjson.decode(cjson.encode(known))
  for _, name in ipairs(names) do
    if (name == "labels" or name == "requests") and merged[name] then
      for key, value in pairs(spec[name] or {}) do
        merged[name][key] = rate_limits.number_in(key) == nil and value or merged[name][key]
      end
    else
      merged[name] = spec[name]
    end
  end
  merged.atFront, merged.queue = spec.atFront, known.queue and spec.queue
  return merged
end

-- With `keeps_results`, those of earlier runs stay, as they do in RQ.
function ids.make_way(new, record, task, keeps_results)
  local earlier = ids.earlier_task(new, record)
  local known = new.again and (earlier or ended.kept_in(record))
  if known then
    task.spec = laid_over(known.spec, new.spec, new.changes or {})
  end
  if earlier then
    local is_same_gang = (earlier.spec.gang or {}).name == (task.spec.gang or {}).name
    if earlier.state == "held" and record.status == "created" then
      -- Or else a job that is enqueued more often than the line moves would never run.
      task.arrival, task.since = earlier.arrival, earlier.since
    end
    task.arrival = earlier.sequence and earlier.sequence.number or task.arrival
    if task.due_by and earlier.due_by and (records.get(record, "started_at") or "") == "" then
      task.due_by = math.min(task.due_by, earlier.due_by)
    end
    if earlier.queue and record.status ~= "queued" then
      lists.remove(records.queue_key(record, earlier.queue), record.id)
    end
    lifecycle.finish(
      earlier,
      nil,
      record.status == "finished"
        or (earlier.state == "held" or earlier.state == "deferred") and is_same_gang
    )
  elseif objects.version(new.key) ~= "" then
    require("store.lua.lib.workloads").remove(new.key)
  end
  require("bridges.rq.lua.lib.next_runs").drop(record)
  records.withdraw(record)
  redis.call("DEL", record.key, records.dependencies_key(record))
  if not keeps_results then
    redis.call("DEL", records.key(record.prefix, "results", record.id))
  end
  -- The last run's worker may send one more heartbeat, and deletes a record that lacks this field.
  redis.call("HSET", record.key, "last_heartbeat", "")
end

return ids
