-- submit: store RQ's record of each job and its task, and admit those that have room, in one step.
-- Reply  {statuses = each job's in RQ, or "kept" if the job that has its id stays, lacks_worker}.
--        With nothing stored: {refused = why, position = which, from 0}; {full = a backlog}; or
--        {names, counts} if the jobs were checked against other names than the partition has now
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local stored = require("tasks.lua.lib.stored")
local adding = require("bridges.rq.lua.lib.adding")
local records = require("bridges.rq.lua.lib.records")

local WORKER_SEEN_WITHIN_MS = 60000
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
    and require("tasks.lua.lib.routes").under_throttles(task).is_unthrottled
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
  return require("bridges.rq.lua.lib.ids").judge(
    new,
    records.of(task),
    request.replace or new.max_delay
  )
end

-- Whether the job makes its backlogs longer.
local function is_one_more(new, verdict)
  local earlier = new.replaces and stored.load(new.key)
  return verdict == "free" and not (new.at or new.after or (earlier and earlier.state == "held"))
end

-- Returns the backlog that has no room for the jobs, if any. A booking is for all that are due,
-- since their verdicts may change meanwhile.
local function check_backlogs(request, verdicts)
  local backlogs, coming, booking = require("tasks.lua.lib.backlogs"), {}, request.booking
  for i, new in ipairs(request.jobs) do
    if booking and not (new.at or new.after) or is_one_more(new, verdicts[i]) then
      backlogs.expect(adding.task_of(new, request), coming)
    end
  end
  local is_booked = booking and (request.cancels_booking or not request.is_dry_run)
  local full = not is_booked and backlogs.too_long(coming)
  if booking and not full then
    backlogs.book(booking, coming, is_booked and -1 or 1)
  end
  return full
end

-- Whether a job can start only once a distq worker runs, and none has lately.
local function lacks_worker(jobs)
  local is_missed = call.now - meta.number("ticked_at") > WORKER_SEEN_WITHIN_MS
  for _, new in ipairs(is_missed and jobs or {}) do
    local task = stored.load(new.key) or {}
    if task.timer or task.by_cycle or (task.place and redis.call("EXISTS", K.overrides) == 1) then
      return true
    end
  end
end

local function run(request)
  if request.cancels_booking then
    check_backlogs(request, {})
    return { statuses = {} }
  end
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
  local full = meta.fields.has_caps and check_backlogs(request, verdicts)
  if full then
    return { full = full }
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
  return {
    statuses = statuses,
    lacks_worker = not request.is_dry_run and lacks_worker(request.jobs) or nil,
  }
end

return { run = run }
