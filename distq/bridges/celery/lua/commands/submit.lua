-- submit: store a task and its message, unless no limit selects it.
-- Reply   {is_free}, with nothing stored; or {key, epoch, is_admitted = the caller is to publish
--         it, lacks_worker, lacks_celery_worker}. With nothing stored: {refused = why},
--         {full = a backlog}, or {names, counts} if it was checked against other names than the
--         partition has now
-- Resent  A task that is still there is left as it is.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local lifecycle = require("tasks.lua.lib.lifecycle")
local routes = require("tasks.lua.lib.routes")
local stored = require("tasks.lua.lib.stored")
local attempts = require("bridges.celery.lua.lib.attempts")
local errands = require("bridges.celery.lua.lib.errands")
local records = require("bridges.celery.lua.lib.records")
local workers = require("bridges.celery.lua.lib.workers")

local function is_free(task, route)
  return not (
    route.accounts[1]
    or route.customer
    or route.is_refused
    or meta.fields.paused == "1"
    or routes.share_of(task)
    or select(2, require("tasks.lua.lib.pools").on_queue(task.spec.queue))
  )
end

local function refusal(task, route, is_due)
  if route.is_unthrottled then
    return { refused = "unthrottled" }
  elseif routes.too_large(task, route, "rate") then
    return { refused = "too_large" }
  elseif is_due and meta.fields.has_caps then
    local backlogs = require("tasks.lua.lib.backlogs")
    local full = backlogs.too_long(backlogs.expect(task, {}))
    return full and { full = full }
  end
end

-- The task that has this id already, if it is one of this bridge's.
local function earlier_of(key)
  local task = stored.load(key)
  return task and task.runner == "celery" and task or nil
end

local function store(request, earlier)
  local key, new, message = request.key, request.new, call.blob(request.message)
  if earlier and earlier.next and earlier.next.due_by and not request.debounce then
    return {} -- A retry gives way to a debounced call, which has later arguments.
  elseif earlier and earlier.run and (request.debounce or not earlier.next) then
    earlier.next = new
    stored.save(earlier)
    records.set(key, "next", message)
    return {}
  elseif earlier and (request.debounce or request.replaces) then
    lifecycle.finish(earlier)
  elseif stored.load(key) or redis.call("HEXISTS", K.versions, key) == 1 then
    key = key .. "." .. util.int(meta.next_sequence()) -- Celery runs both.
  end
  errands.volunteer(function(task)
    return task.key == key and request.publishes
  end)
  attempts.add(key, new, message)
  call.run_postponed()
  meta.set("celery_epoch", meta.fields.celery_epoch or new.spec.uid)
  local task = stored.load(key) or {}
  return {
    key = key,
    epoch = meta.fields.celery_epoch,
    is_admitted = errands.take()[1] ~= nil and task.queue ~= nil or nil,
    lacks_worker = task.by_cycle and not require("tasks.lua.lib.timekeeping").has_leader() or nil,
    lacks_celery_worker = task.place and workers.count(new.prefix, new.spec.queue) == 0 or nil,
  }
end

local function run(request)
  if request.names and request.names ~= (meta.fields.names or "") then
    return require("limits.lua.lib.names").report()
  end
  local new, earlier = request.new, earlier_of(request.key)
  local following = earlier and (earlier.next or earlier)
  if following and following.spec.uid == new.spec.uid then
    return {}
  elseif request.replaces and not (earlier and earlier.spec.uid == request.replaces) then
    return {} -- Another copy of its message has seen to that.
  end
  if request.debounce then
    local waiting = earlier and (earlier.next or not earlier.run and earlier)
    new.due_by = waiting and (waiting.due_by or call.now) or call.now + request.max_delay
    new.at = math.min(call.now + request.debounce, new.due_by)
  end
  if not (earlier and (earlier.run or request.debounce or request.replaces)) then
    local task = attempts.task_of(request.key, new)
    local route = routes.under_throttles(task)
    if not request.must_wait and is_free(task, route) then
      return { is_free = true }
    end
    local refused = request.names and refusal(task, route, (new.at or 0) <= call.now)
    if refused then
      return refused
    end
  end
  return store(request, earlier)
end

return { run = run }
