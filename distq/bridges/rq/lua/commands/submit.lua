-- submit: store RQ's record of each job and its task, and admit those that have room, in one step.
-- Reply  {statuses = each job's in RQ, or "kept" if the job that has its id stays}; or, with
--        nothing stored, {refused = why, position = which, from 0}
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local lifecycle = require("tasks.lua.lib.lifecycle")
local records = require("bridges.rq.lua.lib.records")

local function task_of(new, request)
  return {
    key = new.key,
    spec = new.spec,
    runner = "rq",
    prefix = request.prefix,
    ungated = request.ungated,
  }
end

-- Returns "free", "resent", "kept", or why the job is refused.
local function judge(new, request)
  local task = task_of(new, request)
  if
    meta.fields.require_throttle == "1"
    and not require("tasks.lua.lib.routes").under_throttles(task).accounts[1]
  then
    return "unthrottled"
  elseif
    records.of(task).status == ""
    and not (
      new.is_named
      and redis.call("HEXISTS", K.versions, new.key) + redis.call("HEXISTS", K.tasks, new.key) > 0
    )
  then
    return "free"
  end
  new.replaces = true
  return require("bridges.rq.lua.lib.ids").judge(new, records.of(task), request.replace)
end

local function store(new, request)
  local task = task_of(new, request)
  local record, fields = records.of(task), {}
  if new.replaces then
    require("bridges.rq.lua.lib.ids").make_way(new, record, task)
  end
  for i, position in ipairs(new.fields) do
    fields[i] = call.blob(position)
  end
  redis.call("HSET", record.key, unpack(fields))
  record.status, record.origin, record.gate = "created", task.spec.queue or records.HELD_ORIGIN, nil
  record.is_new, record.has_ttl = true, new.has_ttl or false
  lifecycle.new(new.key, task)
  if new.at or new.after then
    require("bridges.rq.lua.lib.due").schedule(task, new.at or call.now + new.after)
  elseif not (new.has_dependencies and require("bridges.rq.lua.lib.due").defer(task)) then
    lifecycle.hold(task, request.jobs[2] and "batch")
  end
  record.is_new = nil
end

local function run(request)
  local verdicts, statuses = {}, {}
  for i, new in ipairs(request.jobs) do
    verdicts[i] = judge(new, request)
    local is_refused = verdicts[i] ~= "free" and verdicts[i] ~= "kept" and verdicts[i] ~= "resent"
    if is_refused and not request.is_unanswered then
      return { refused = verdicts[i], position = i - 1 }
    end
  end
  if request.has_plugins and not (meta.fields.has_plugins or request.is_dry_run) then
    meta.set("has_plugins", "1")
    require("tasks.lua.lib.review").begin({ held = true })
  end
  for i, new in ipairs(request.is_dry_run and {} or request.jobs) do
    if verdicts[i] == "free" then
      meta.set("has_tasks", "1")
      store(new, request)
    end
  end
  call.run_postponed()
  for i, new in ipairs(request.jobs) do
    statuses[i] = verdicts[i] == "kept" and "kept" or records.of(task_of(new, request)).status
  end
  return { statuses = statuses }
end

return { run = run }
