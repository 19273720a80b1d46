-- The audit's checks of the tasks.
local K = require("keys")
local util = require("redis.lua.lib.util")
local objects = require("store.lua.lib.objects")
local states = require("tasks.lua.lib.states")
local stored = require("tasks.lua.lib.stored")

local function check_task(key, report)
  local task = stored.load(key)
  local place, has_room = task.place, states.has_room(task)
  if task.error then
    return report(key, "it is set aside, as " .. task.error)
  elseif (task.state == "deferred") ~= (objects.version(key) == "") then
    report(key, "it is " .. task.state .. ", and its version says otherwise")
  end
  local has_claim = redis.call("HEXISTS", K.claims, key) == 1
  local may_lack_claim = has_room and task.pool == require("tasks.lua.lib.routes").NO_POOL
  local is_watched = has_room and (place or redis.call("ZSCORE", K.leases, key))
  if has_room and not (is_watched and redis.call("ZSCORE", K.admitted, key)) then
    report(key, "nobody would notice the end of this task")
  elseif task.listed and has_room ~= has_claim and not may_lack_claim then
    report(key, "it is " .. task.state .. ", and its claim says otherwise")
  elseif place or (task.state == "held" and not task.by_cycle) then
    local member = place
      and place.path .. "\t" .. place.order .. key .. " " .. util.int(place.since)
    if not (member and redis.call("ZSCORE", K.wait_tree, member)) then
      report(key, "it is held, but does not wait for room")
    end
  end
end

local function check_device(field, report)
  local key = redis.call("HGET", K.devices, field)
  if not states.has_room(stored.load(key) or {}) then
    report(key, "it has the device " .. field .. ", but is not admitted")
  end
end

-- A node is listed in its parent unless it sleeps, and has the order of its first child.
local function check_node(path, report)
  local tree = require("waiting.lua.lib.tree")
  local node = tree.load(path)
  local is_listed =
    redis.call("ZSCORE", K.wait_tree, node.parent .. "\t" .. node.order .. node.label)
  if node.best ~= tree.children(path)() or not is_listed ~= (node.asleep ~= nil) then
    report(path, "the tree of held tasks is out of order here")
  end
end

local function check_child(member, report)
  local path = string.match(member, "^[^\t]*")
  if path ~= "" and redis.call("HEXISTS", K.wait_nodes, path) == 0 then
    report(path, "the tree of held tasks has lost this node")
  end
end

return {
  { "HSCAN", K.tasks, check_task },
  { "HSCAN", K.devices, check_device },
  { "HSCAN", K.wait_nodes, check_node },
  { "ZSCAN", K.wait_tree, check_child },
}
