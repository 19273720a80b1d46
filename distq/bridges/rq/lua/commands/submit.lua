-- submit: store RQ's record of each job and its task, and admit those that have room, in one step.
-- Reply  {statuses = each job's in RQ, or "kept" if the job that has its id stays}; or, with
--        nothing stored, {refused = why, position = which, from 0}, or {names, counts} if the
--        jobs were checked against other names than the partition has now
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local adding = require("bridges.rq.lua.lib.adding")
local records = require("bridges.rq.lua.lib.records")

local ACCEPTED = { free = true, running = true, resent = true, kept = true }

local function passes_a_rate(task)
  local routes = require("tasks.lua.lib.routes")
  return routes.too_large(task, routes.under_throttles(task), "rate")
end

-- Returns one of ACCEPTED, or why the job is refused.
local function judge(new, request)
  local task = adding.task_of(new, request)
  if
    meta.fields.require_throttle == "1"
    and not require("tasks.lua.lib.routes").under_throttles(task).accounts[1]
  then
    return "unthrottled"
  elseif task.spec.requests and not request.is_unanswered and passes_a_rate(task) then
    return "too_large"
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

local function run(request)
  if request.names and request.names ~= (meta.fields.names or "") then
    return require("limits.lua.lib.names").report()
  end
  local verdicts, statuses = {}, {}
  for i, new in ipairs(request.jobs) do
    verdicts[i] = judge(new, request)
    if not (ACCEPTED[verdicts[i]] or request.is_unanswered) then
      return { refused = verdicts[i], position = i - 1 }
    end
  end
  if request.has_plugins and not (meta.fields.has_plugins or request.is_dry_run) then
    meta.set("has_plugins", "1")
    require("tasks.lua.lib.review").begin({ held = true })
  end
  for i, new in ipairs(request.is_dry_run and {} or request.jobs) do
    if verdicts[i] == "free" then
      adding.add(new, request, adding.fields_of(new), request.jobs[2] and "batch")
    elseif verdicts[i] == "running" then
      statuses[i] = (new.at or new.after) and "scheduled" or "created"
      require("bridges.rq.lua.lib.next_runs").put_by(new, request)
    end
  end
  call.run_postponed()
  for i, new in ipairs(request.jobs) do
    statuses[i] = statuses[i]
      or verdicts[i] == "kept" and "kept"
      or records.of(adding.task_of(new, request)).status
  end
  return { statuses = statuses }
end

return { run = run }
