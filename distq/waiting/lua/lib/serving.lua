-- Finding the best held task that may start, and keeping room for those that have waited long.
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local amounts = require("limits.lua.lib.amounts")
local ledger = require("limits.lua.lib.ledger")
local slots = require("limits.lua.lib.slots")
local blockers = require("waiting.lua.lib.blockers")
local sleeping = require("waiting.lua.lib.sleeping")
local tree = require("waiting.lua.lib.tree")

-- After so many sizes that are too large for what an account has left, the rest wait for more room.
local LOOK_AHEAD = 64
local QUEUES_COMPARED = 16
local STEPS_PER_CALL, LAST, NOBODY, CUT_SHORT = 1500, "g", math.huge, 0

local serving = {}
-- With `only_queue`, a search passes over the tasks of all others. With `serving.only_served`, it
-- passes over those of queues that have no workers.
local steps_left, only_queue

call.on_start(function()
  steps_left, only_queue, serving.is_offering = STEPS_PER_CALL, nil, false
  serving.only_served = false
end)

local function is_passed_over(account)
  return serving.only_served and slots.is_queue(account) and not slots.is_served(account)
end

-- Whether an account is narrower than `name`. A value's own is, wherever a path has it.
local function is_narrower(other, name, comes_later)
  local is_own, is_name_own = ledger.account(other).owner ~= nil, ledger.account(name).owner ~= nil
  return is_own == is_name_own and comes_later or (is_own and not is_name_own)
end

-- A long waiter keeps room on the account that blocks it, and on its narrower ones. A wider one is
-- not kept idle for it. Nor is any while it has no worker, or while it waits out a rate, but for a
-- rate that is at least as slow.
local function keeps_room(node, name)
  local wanted, own, is_later = sleeping.wanted(node), ledger.account(name).rate, false
  for _, other in ipairs(sleeping.accounts_of(node)) do
    local short, at = blockers.shortage(other, wanted)
    local is_rate = short == ledger.RATE and other ~= name
    if
      ledger.never_fits(other, wanted)
      or (short and slots.is_queue(other))
      or is_passed_over(other)
    then
      return false
    elseif is_rate and not (at and own and own.limits[1] and at <= call.now + own.interval) then
      return false
    elseif short and not is_rate and is_narrower(other, name, is_later) then
      return false
    end
    is_later = is_later or other == name
  end
  return true
end

-- The best task below a node, if it comes `before`: its order in turn, its place and its node. A
-- tenant that has had a turn elsewhere is still listed too early here, and is put right on the way.
local function first_in_turn(path, before)
  local listed = tree.load(path).order
  if not listed or listed >= before then
    return nil
  end
  local _, place, node = tree.first_task(path)
  local tenants_path, tenant = string.match(node.path, "^(.* (~%S+))")
  local order = tree.in_turn(place.order, tenant and tree.turn_of(tenant))
  if tenant and order ~= listed and #tenants_path > #path and steps_left > 0 then
    steps_left = steps_left - 1
    tree.update(tenants_path, sleeping.why)
    return first_in_turn(path, before)
  end
  return order < before and order, place, node
end

-- The amounts that the best task ahead of `order` is owed on an account, if it has waited long, and
-- that task's path. Room on a rate in units is kept at once, as it comes back a little at a time.
function serving.kept_for_tasks(name, order)
  local rate, after = ledger.account(name).rate, tonumber(meta.fields.keep_room_after) or 300000
  local long_since = rate and rate.has_units and math.huge or call.now - after
  local kept, keeper
  for _, path in ipairs((tree.paths_of(name))) do
    local its_order, place, node = first_in_turn(path, order)
    if its_order and place.since <= long_since and keeps_room(node, name) then
      kept, keeper, order = sleeping.wanted(node), node.path, its_order
    end
  end
  return kept, keeper
end

-- Why a node sleeps whose room is kept for the task at `keeper`. That task may lose its claim when
-- its tenant has a turn, or when others use one of its rates or narrower accounts.
local function kept_until(node, keeper)
  local reasons, is_later = {}, false
  for word in string.gmatch(keeper, " ([^=]%S*)") do
    local matters = string.find(word, "^~")
      or slots.is_queue(word)
      or ledger.account(word).rate
      or is_narrower(word, node.account, is_later)
    if matters and not string.find(node.path .. " ", " " .. word .. " ", 1, true) then
      reasons[#reasons + 1] = "@" .. word
      meta.set("keeps_room", "1")
    end
    is_later = is_later or word == node.account
  end
  return reasons
end

-- Whichever of the accounts down to `depth` is put to sleep must be woken for these reasons too.
local function add_reasons(above, depth, reasons)
  for i = 1, depth do
    for _, reason in ipairs(reasons) do
      if not string.find(above[i].reason .. " ", " " .. reason .. " ", 1, true) then
        above[i].reason = above[i].reason .. " " .. reason
      end
    end
  end
end

-- Why a task that fits an account may not have the room all the same: "@cycle", or the path of the
-- task that it is kept for.
function serving.owed_to_others(name, wanted, order)
  local account, rank = ledger.account(name), string.sub(order, 1, tree.RANK_WIDTH)
  if not (next(account.limits) or account.rate) then
    return nil
  elseif not serving.is_offering and blockers.is_offered(name, wanted, rank) then
    return "@cycle"
  end
  local for_cycle = blockers.nominated(name, rank)
  local for_task, keeper = serving.kept_for_tasks(name, order)
  if for_cycle or for_task then
    local kept = {}
    amounts.add_all(kept, for_cycle or {}, 1)
    amounts.add_all(kept, for_task or {}, 1)
    return blockers.shortage(name, wanted, { [name] = kept }) and (for_cycle and "@cycle" or keeper)
  end
end

-- Whether a node's first task, which does not fit, is owed so much that no other could have any.
local function is_all_kept(above, depth, order)
  local own = above[depth]
  local kept, keeper = serving.kept_for_tasks(own.account, order .. LAST)
  local least = sleeping.wanted(tree.node(own.path))
  if kept and blockers.shortage(own.account, least, { [own.account] = kept }) then
    add_reasons(above, depth, kept_until(own, keeper))
    return true
  end
end

-- The position in `above` of an account that stops the tasks of this size, if any does.
local function stopping(node, order, above)
  local wanted = sleeping.wanted(node)
  for depth = node.size == "=" and 0 or #above, 1, -1 do
    if blockers.shortage(above[depth].account, wanted) then
      local own = above[depth]
      own.misses = own.misses + 1
      if own.misses == 1 and order == own.order and is_all_kept(above, depth, order) then
        own.misses = LOOK_AHEAD
      end
      return depth
    end
  end
  for depth = #above, 1, -1 do
    local reason = serving.owed_to_others(above[depth].account, wanted, order)
    if reason then
      above[depth].misses = above[depth].misses + (reason == "@cycle" and LOOK_AHEAD or 1)
      local reasons = reason == "@cycle" and { reason } or kept_until(above[depth], reason)
      add_reasons(above, depth, reasons)
      return depth
    end
  end
end

-- The best size of task below `path` that may start and comes `before`, as {node, order}. If there
-- is none, the second result is the position of the widest account in `above` that has stopped any.
-- Nodes that are to sleep, or are out of date, are added to `updates`.
local function search(path, above, turn, before, updates)
  local best, widest = nil, NOBODY
  for listed, label in tree.children(path) do
    local order = tree.in_turn(listed, turn)
    if order >= before or steps_left <= 0 then
      return best, CUT_SHORT
    end
    steps_left = steps_left - 1
    local node, found, stopper =
      tree.node(path == "" and label or path .. " " .. label), nil, NOBODY
    local is_other = only_queue
      and node.account ~= only_queue
      and slots.is_queue(node.account or "")
    if is_other or is_passed_over(node.account or "") then
      stopper = CUT_SHORT
    elseif sleeping.why(node) then
      updates[#updates + 1] = { node.path }
    elseif node.size then
      stopper = stopping(node, order, above)
      found = not stopper and { node = node, order = order }
    elseif node.tenant then
      local own = tree.turn_of(node.tenant)
      found, stopper = search(node.path, above, own, before, updates)
      updates[#updates + 1] = tree.in_turn(listed, own) ~= listed and { node.path } or nil
    else
      local own =
        { account = node.account, path = node.path, order = order, misses = 0, reason = "full" }
      above[#above + 1] = own
      found, stopper = search(node.path, above, turn, before, updates)
      above[#above] = nil
      if not found and stopper == #above + 1 then
        updates[#updates + 1], stopper = { node.path, own.reason }, NOBODY
      end
    end
    if found then
      best, before = found, found.order
      if before == order then
        break
      end
    else
      widest = math.min(widest, stopper)
    end
    for _, each in ipairs(above) do
      if each.misses >= LOOK_AHEAD then
        return best, widest
      end
    end
  end
  return best, widest
end

local function best_before(before, queue)
  local updates = {}
  only_queue = queue
  local found = search("", {}, nil, before, updates)
  for _, update in ipairs(updates) do
    tree.update(update[1], sleeping.why, update[2])
  end
  return found
end

-- Among tasks of one priority, the order in which a worker lists its queues comes before all else.
local function on_earlier_queue(found, before)
  local queue, listed, position = sleeping.queue_of(found.node), nil, 1
  if queue then
    listed, position = slots.order_around(queue)
  end
  if position > 1 then
    local earlier =
      require("waiting.lua.lib.places").with_waiters({ unpack(listed, 1, position - 1) })
    local as_urgent = string.sub(found.order, 1, tree.PRIORITY_WIDTH) .. LAST
    for i = 1, math.min(#earlier, QUEUES_COMPARED) do
      local other = best_before(as_urgent < before and as_urgent or before, earlier[i])
      if other then
        return other
      end
    end
  end
end

-- As `tree.first_task`, for the best task that may start, among those that come `before` an order.
function serving.next_task(before)
  local found = best_before(before or LAST)
  if found and steps_left > 0 then
    return tree.first_task((on_earlier_queue(found, before or LAST) or found).node.path)
  end
end

-- Whether the search has stopped early, to keep the script short.
function serving.is_cut_short()
  return steps_left <= 0
end

return serving
