-- Storing a new job: RQ's record of it, and its task. `new` is a NewJob, and `request` has the
-- `prefix`, `ungated` and `replace` of the Submit that brought it: see requests.py.
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local server = require("redis.lua.lib.server")
local lifecycle = require("tasks.lua.lib.lifecycle")
local records = require("bridges.rq.lua.lib.records")

local adding = {}

function adding.task_of(new, request)
  return {
    key = new.key,
    spec = new.spec,
    runner = "rq",
    prefix = request.prefix,
    ungated = request.ungated,
    work = new.work,
  }
end

function adding.fields_of(new)
  local fields = {}
  for i, position in ipairs(new.fields) do
    fields[i] = call.blob(position)
  end
  return fields
end

-- `fields` has the names and values of the record, in turns. lifecycle.lua explains `in_turn`.
function adding.add(new, request, fields, in_turn)
  local task = adding.task_of(new, request)
  local record = records.of(task)
  meta.set("has_tasks", "1")
  task.due_by = new.max_delay and (new.due_by or call.now + new.max_delay)
  if new.replaces then
    require("bridges.rq.lua.lib.ids").make_way(new, record, task, request.replace)
  end
  redis.call("HSET", record.key, unpack(fields))
  if server.is_known_to_evict() then
    -- RQ would have a failed job expire in a year, and so be evicted before anybody has seen it.
    redis.call("HSETNX", record.key, "failure_ttl", "-1")
  end
  record.status, record.origin, record.gate = "created", task.spec.queue or records.HELD_ORIGIN, nil
  record.is_new, record.has_ttl = true, new.has_ttl or false
  record.enqueued_at = new.enqueued_at
  lifecycle.new(new.key, task)
  local at = new.at or (new.after and call.now + new.after)
  at = task.due_by and math.min(at, task.due_by) or at
  if at and not (task.due_by and at <= call.now) then
    require("bridges.rq.lua.lib.due").schedule(task, at)
  elseif not (new.has_dependencies and require("bridges.rq.lua.lib.due").defer(task)) then
    lifecycle.hold(task, in_turn)
  end
  record.is_new = nil
end

return adding
