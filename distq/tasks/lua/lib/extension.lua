-- What tasks add to a partition's scripts. Nothing is loaded until it is needed.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local queue_hooks = require("queue.lua.lib.hooks")
local hooks = require("store.lua.lib.hooks")

local function wake(name)
  if meta.fields.waiting_tasks then
    require("tasks.lua.lib.admission").wake(name)
  end
end

table.insert(hooks.freed, wake)

table.insert(hooks.raised, function(account)
  for _, name in ipairs({
    account,
    account .. "/",
    "@" .. account,
    "@" .. account .. "/",
    "@limits",
  }) do
    wake(name)
  end
end)

table.insert(hooks.offered, function(nominations)
  for line, list in pairs(nominations or {}) do
    require("waiting.lua.lib.blockers").set_nominations(line, list)
  end
  wake("@cycle")
end)

table.insert(hooks.contesting, function(...)
  return require("tasks.lua.lib.admission").contest(...)
end)

table.insert(hooks.admitted, function(...)
  require("tasks.lua.lib.decided").admit(...)
end)

table.insert(hooks.following, function(key)
  return require("tasks.lua.lib.stored").load(key)
end)

table.insert(hooks.evicting, function(key)
  local task = require("tasks.lua.lib.stored").load(key)
  if task then
    call.postpone(function()
      if require("tasks.lua.lib.states").has_room(task) then
        require("tasks.lua.lib.leases").isolating(
          task,
          require("tasks.lua.lib.lifecycle").stop,
          "preempted"
        )
      end
    end)
  end
  return task ~= nil
end)

table.insert(hooks.configured, function(write)
  local kind, name = string.match(write.key, "^(%a+)/(.*)")
  local rule, has_changed, moves_held = write.rule and cjson.decode(write.rule), false, false
  if kind == "Pool" then
    has_changed, moves_held = require("tasks.lua.lib.pools").set(write.key, write.rule)
  elseif kind == "Namespace" and write.recount then
    require("limits.lua.lib.selection").set_namespace(name, rule)
  elseif write.recount and (kind == "Throttle" or kind == "ClusterThrottle") then
    require("limits.lua.lib.selection").set_throttle(write.key, rule)
  end
  if
    has_changed
    or write.recount
    or (write.account and string.find(write.account.schedule or "", '"meters"', 1, true))
  then
    require("tasks.lua.lib.review").begin({
      recount = write.uncounted,
      held = moves_held or write.reroutes,
    })
  end
  if write.settings then
    wake("Throttle/") -- An exact fit, or the time after which room is kept, may have changed.
    wake("ClusterThrottle/")
    wake("Pool/")
    wake("@limits")
  end
end)

table.insert(hooks.recounting, function()
  require("tasks.lua.lib.review").step()
end)

table.insert(hooks.writing, function(write)
  local task = (string.find(write.key, "^Job/") or string.find(write.key, "^Permit/"))
    and require("tasks.lua.lib.stored").load(write.key)
  if task and not write.manifest then
    require("tasks.lua.lib.lifecycle").stop(task, "deleted")
  elseif task then
    local uid = task.spec.uid
    task.spec = write.spec or {}
    task.spec.uid = task.spec.uid or uid
    require("tasks.lua.lib.stored").save(task)
    if task.by_cycle and task.state ~= "held" then
      return false -- The write has worked out its charges.
    end
    require("tasks.lua.lib.lifecycle").reconsider(task)
  end
  return task or (write.spec and write.spec.uid) -- An edit cannot bring back a task that has ended.
end)

table.insert(hooks.ticking, function(reply)
  if meta.fields.has_tasks then
    require("tasks.lua.lib.ticking").run(reply)
  end
end)

table.insert(queue_hooks.paused, function(has_changed)
  if meta.fields.paused ~= "1" then
    wake("@count") -- Any name will do to have the tree served.
  elseif has_changed then
    require("tasks.lua.lib.review").begin({})
  else
    require("tasks.lua.lib.review").step()
  end
  call.flush()
  return meta.fields[meta.fields.paused == "1" and "review_admitted" or "unserved"] ~= nil
end)

table.insert(hooks.backlog, function(backlog)
  local now, fields = util.int(call.now), meta.fields
  local is_behind = fields.review_admitted
    or fields.review_held
    or (fields.unserved and fields.paused ~= "1")
  backlog.timekeeper = require("tasks.lua.lib.timekeeping").has_timekeeper()
  backlog.due = backlog.due
    + redis.call("ZCOUNT", K.timers, "-inf", now)
    + redis.call("ZCOUNT", K.leases, "-inf", now)
    + (is_behind and 1 or 0)
end)

table.insert(hooks.audits, function(parts)
  for _, part in ipairs(require("tasks.lua.lib.audit")) do
    parts[#parts + 1] = part
  end
end)

return {}
