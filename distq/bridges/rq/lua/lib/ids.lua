-- A new job under an id that has been used. A run writes its end into whichever record has its id,
-- so the id is never given away while the job runs.
local objects = require("store.lua.lib.objects")
local lifecycle = require("tasks.lua.lib.lifecycle")
local states = require("tasks.lua.lib.states")
local stored = require("tasks.lua.lib.stored")
local ended = require("bridges.rq.lua.lib.ended")
local lists = require("bridges.rq.lua.lib.lists")
local records = require("bridges.rq.lua.lib.records")
local workers = require("bridges.rq.lua.lib.workers")

local ids = {}

local function earlier_task(new, record)
  return stored.load(records.task_key(record) or new.key)
end

local function is_running(record, earlier)
  local status, queue = record.status, earlier and earlier.queue or record.origin
  if status == "" and not (earlier and states.has_room(earlier)) then
    return false
  elseif status ~= "" and status ~= "canceled" and status ~= "queued" then
    return status == "started"
  end
  return not (
      earlier
      and earlier.queue
      and lists.position(records.queue_key(record, queue), record.id)
    ) and (workers.running(record, queue) or workers.is_being_taken(record, queue))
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
  return is_running(record, earlier_task(new, record)) and "running" or "free"
end

-- A job that comes `again` keeps its results, and the options that it had.
function ids.make_way(new, record, task)
  local earlier = earlier_task(new, record)
  local known = new.again and (earlier or ended.kept_in(record))
  if known then
    known.spec.atFront, known.spec.queue = new.spec.atFront, known.spec.queue and new.spec.queue
    task.spec = known.spec
  end
  if earlier then
    local is_same_gang = (earlier.spec.gang or {}).name == (task.spec.gang or {}).name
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
  records.withdraw(record)
  redis.call("DEL", record.key, records.dependencies_key(record))
  if not new.again then
    redis.call("DEL", records.key(record.prefix, "results", record.id))
  end
end

return ids
