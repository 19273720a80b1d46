-- The held tasks, as a tree in which a limit that is full hides all who wait for it at once.
--
--   wait_tree   zset  "<node's path>\t<order><child's label>", in text order: the awake children
--   wait_nodes  hash  path -> "<its best child's order> <its order> <slept> <why it is asleep>"
--   wait_index  zset  "<account or tenant> <path>" for each one's nodes, and "<@reason> <path>" for
--                     each node that sleeps for such a reason
--   task_turns  zset  a tenant's label -> when it last had a turn, or else began to wait
--
-- A path is words. "#cpu,memory" comes first, and names the resources that are asked for. The
-- task's accounts and its "~tenant" follow, the most widely shared first, and "=1000,500" ends it
-- with the amounts. The tasks themselves are the children of that last node.
--
-- An order is a priority, a turn and an arrival, as text that sorts best first. A node has the
-- order of its best awake child. A node that is asleep is not listed in its parent, and one with no
-- awake child is not stored at all. So the root is empty while nobody could start.
--
-- `slept` is for how many ms a node has slept, less the present time while it does: see causes.lua.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local ordered = require("waiting.lua.lib.ordered")

local PRIORITY_WIDTH, RANK_WIDTH, ORDER_WIDTH = 10, 22, 34
local PATHS_LOOKED_AT, NODES_KEPT = 16, 100
local TENANT, SIZE = string.byte("~=", 1, 2)

local tree = { PRIORITY_WIDTH = PRIORITY_WIDTH, RANK_WIDTH = RANK_WIDTH }
local listed, index = ordered.open(K.wait_tree), ordered.open(K.wait_index)
-- What a path says of its node is kept from call to call. The rest is of the call `read_in`.
local nodes, node_count, this_call = {}, 0, 0
local unsaved, turns

call.on_start(function()
  if node_count > NODES_KEPT then
    nodes, node_count = {}, 0
  end
  unsaved, turns, tree.has_awake, this_call = {}, {}, false, this_call + 1
end)

-- A node has an `account`, a `tenant` or a `size`. `prefix` is that of its children in `wait_tree`.
local function node_at(path)
  local node = nodes[path]
  if not node then
    local parent, word = string.match(path, "^(.*) (%S+)$")
    local is_top, mark = not string.find(parent, " ", 1, true), string.byte(word)
    node = {
      path = path,
      prefix = path .. "\t",
      parent = is_top and "" or parent,
      label = is_top and path or word,
      account = mark ~= TENANT and mark ~= SIZE and word,
      tenant = mark == TENANT and word,
      size = mark == SIZE and word,
      read_in = 0,
    }
    nodes[path], node_count = node, node_count + 1
  end
  return node
end

tree.node = node_at

-- Returns the node, and reads what is stored of it and of all above it.
function tree.load(path)
  local own = node_at(path)
  if own.read_in == this_call then
    return own
  end
  local unread, at = { path }, own.parent
  while at ~= "" and node_at(at).read_in ~= this_call do
    unread[#unread + 1], at = at, nodes[at].parent
  end
  local found = redis.call("HMGET", K.wait_nodes, unpack(unread))
  for i = 1, #found do
    local node, text = nodes[unread[i]], found[i]
    if text then
      node.best = string.sub(text, 1, ORDER_WIDTH)
      node.order = string.sub(text, ORDER_WIDTH + 2, 2 * ORDER_WIDTH + 1)
      local slept, asleep = string.match(text, "^(%S*) ?(.*)", 2 * ORDER_WIDTH + 3)
      node.slept, node.asleep = tonumber(slept) or 0, asleep ~= "" and asleep or nil
    else
      node.best, node.order, node.asleep, node.slept = nil, nil, nil, 0
      listed.note_empty(node.prefix)
    end
    node.read_in = this_call
  end
  return own
end

-- A task that goes to the `front` passes all of its priority, as the latest such task does first.
function tree.order(priority, arrival, front)
  local place = util.sortable(front and 0 or arrival)
  local tie = front and util.sortable(2 ^ 47 - arrival) or place
  return string.format("%010d", 2 ^ 31 - 1 - priority) .. place .. tie
end

function tree.turn_of(tenant)
  turns[tenant] = turns[tenant]
    or util.sortable(tonumber(redis.call("ZSCORE", K.task_turns, tenant)) or 0)
  return turns[tenant]
end

-- With nil, the tenant no longer waits.
function tree.set_turn(tenant, sequence)
  turns[tenant] = sequence and util.sortable(sequence)
  if sequence then
    redis.call("ZADD", K.task_turns, util.int(sequence), tenant)
  else
    redis.call("ZREM", K.task_turns, tenant)
  end
end

-- A tenant's tasks count as having arrived when it last had a turn.
function tree.in_turn(order, turn)
  if turn and turn > string.sub(order, PRIORITY_WIDTH + 1, RANK_WIDTH) then
    return string.sub(order, 1, PRIORITY_WIDTH) .. turn .. string.sub(order, RANK_WIDTH + 1)
  end
  return order
end

-- Iterates over a node's awake children, best first, and gives each one's order and label.
function tree.children(path)
  local prefix, at, last = path .. "\t", 0, ""
  return function()
    local front = listed.front(prefix, at + 1)
    at = front[at] == last and at or 0 -- The children may have changed meanwhile.
    repeat
      at = at + 1
      front = listed.front(prefix, at)
    until not front[at] or front[at] > last
    last = front[at]
    if last then
      return string.sub(last, 1, ORDER_WIDTH), string.sub(last, ORDER_WIDTH + 1)
    end
  end
end

function tree.count_children(path)
  listed.save()
  return redis.call("ZLEXCOUNT", K.wait_tree, "(" .. path .. "\t", "(" .. path .. "\t\255")
end

local function first_child(path)
  local first = listed.front(path .. "\t", 1)[1]
  if first then
    return string.sub(first, 1, ORDER_WIDTH), string.sub(first, ORDER_WIDTH + 1)
  end
end

-- The best awake task below a node: its key, its place and its node.
function tree.first_task(path)
  local order, label = first_child(path)
  if label and not node_at(path).size then
    return tree.first_task(path .. " " .. label)
  elseif label then
    local key, since = string.match(label, "^(%S+) (%d+)$")
    return key, { path = path, order = order, since = tonumber(since) }, nodes[path]
  end
end

-- The first few paths that are listed under an account, and whether those are all.
function tree.paths_of(account)
  local paths = index.front(account .. " ", PATHS_LOOKED_AT / 4)
  return { unpack(paths, 1, math.min(#paths, PATHS_LOOKED_AT)) },
    paths.is_whole and not paths[PATHS_LOOKED_AT]
end

tree.save_index = index.save

local function reindex_reasons(path, old, new)
  for reason in string.gmatch(old or "", "@%S+") do
    index.change(reason .. " ", path, false)
  end
  for reason in string.gmatch(new or "", "@%S+") do
    index.change(reason .. " ", path, true)
  end
end

local function replace_child(path, label, old, new)
  local prefix = path == "" and "\t" or nodes[path].prefix
  if old then
    listed.change(prefix, old .. label, false)
  end
  if new then
    listed.change(prefix, new .. label, true)
  end
end

-- Bring a node and all above it up to date. Each sleeps if `why_asleep(node)` gives a reason, and
-- is woken otherwise. The first sleeps in any case if `reason` is given. `old` and `new` are the
-- orders of a child that has changed.
function tree.update(path, why_asleep, reason, old, new)
  local node = tree.load(path)
  while node do
    local best = node.best
    if new and (not best or new < best) then
      best = new
    elseif old and old == best and old ~= new then
      best = first_child(node.path)
    end
    local order = best and node.tenant and tree.in_turn(best, tree.turn_of(node.tenant)) or best
    local asleep = best and (reason or why_asleep(node)) or nil
    old, new = not node.asleep and node.order or nil, not asleep and order or nil
    if old ~= new then
      replace_child(node.parent, node.label, old, new)
    end
    if new and node.parent == "" then
      tree.has_awake = true
    end
    if not node.size and not node.best ~= not best then
      index.change((node.account or node.tenant) .. " ", node.path, best ~= nil)
    end
    if asleep ~= node.asleep then
      reindex_reasons(node.path, node.asleep, asleep)
      node.slept = node.slept + (node.asleep and call.now or 0) - (asleep and call.now or 0)
    end
    if best ~= node.best or order ~= node.order or asleep ~= node.asleep then
      node.best, node.order, node.asleep, unsaved[node.path] = best, order, asleep, node
    end
    node, reason = (old or new) and nodes[node.parent], nil
  end
end

-- Put a task in the tree with the order `new`, or take out the one that has the order `old`.
function tree.move_task(path, key, since, old, new, why_asleep)
  tree.load(path)
  replace_child(path, key .. " " .. util.int(since), old, new)
  tree.update(path, why_asleep, nil, old, new)
end

call.on_flush(function()
  if not next(unsaved) then
    return
  end
  for path, node in pairs(unsaved) do
    unsaved[path] = node.best
        and string.format("%s %s %d %s", node.best, node.order, node.slept, node.asleep or "")
      or false
  end
  util.write_hash(K.wait_nodes, unsaved)
  unsaved = {}
end)

return tree
