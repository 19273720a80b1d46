-- Which nodes of the tree sleep, and how they are woken.
--
--   wait_wakes  hash  a prefix in `wait_index` -> the last member woken, while some are left
--
-- A node sleeps as "full" until room is freed on its account, and as "behind" for as long as it has
-- tasks: see tasks/lua/lib/sequences.lua. Otherwise it sleeps for a reason:
--   @count   its throttle is being recounted
--   @limits  its tasks are too large for one of their accounts
--   @cycle   a better waiter that needs a cycle is being offered the room
--   @review  its tasks are being moved elsewhere, after a change to what throttles select
--   @<word>  its room is kept for a task with this account or tenant, until another task uses that
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local ledger = require("limits.lua.lib.ledger")
local blockers = require("waiting.lua.lib.blockers")
local tree = require("waiting.lua.lib.tree")

local WOKEN_PER_CALL = 200

local sleeping = {}
local pending, budget

call.on_start(function()
  pending, budget = {}, WOKEN_PER_CALL
end)

-- What each task below a node asks of an account. Above the amounts, it is the least possible.
function sleeping.wanted(node)
  if not node.wanted then
    local next_amount = node.size and string.gmatch(node.size, "%d+")
    node.wanted = { pods = "1000", [ledger.RATE] = "1000" }
    for resource in string.gmatch(string.match(node.path, "^#(%S*)"), "[^,]+") do
      node.wanted[resource] = next_amount and next_amount() or "1"
    end
  end
  return node.wanted
end

function sleeping.accounts_of(node)
  if not node.accounts then
    node.accounts = {}
    for name in string.gmatch(node.path, " (%u%S*)") do
      table.insert(node.accounts, name)
    end
  end
  return node.accounts
end

function sleeping.queue_of(node)
  node.queue = node.queue or string.match(node.path, " (Queue/%S*)")
  return node.queue
end

function sleeping.why(node)
  if node.account then
    return blockers.is_uncounted(node.account) and "@count"
      or blockers.shortage(node.account, sleeping.wanted(node)) and "full"
  elseif not node.size or node.size == "=" then
    return nil
  elseif sleeping.wanted(node)["@behind"] then
    return "behind"
  end
  for _, name in ipairs(sleeping.accounts_of(node)) do
    -- A limit of no tasks at all is left to its own node, which hides every size at once.
    if
      ledger.account(name).limits.pods ~= "0" and ledger.never_fits(name, sleeping.wanted(node))
    then
      return "@limits"
    end
  end
end

-- `name` is an account, a tenant or a reason. With a slash at its end, it stands for a throttle's
-- values.
function sleeping.wake(name)
  pending[string.sub(name, -1) == "/" and name or name .. " "] = ""
end

local function wake_some(prefix, after)
  if after == "" and string.sub(prefix, -1) == " " then
    local paths, is_all = tree.paths_of(string.sub(prefix, 1, -2))
    for _, path in ipairs(is_all and paths or {}) do
      tree.update(path, sleeping.why)
    end
    budget = budget - 1 - #paths
    if is_all then
      return nil
    end
  end
  local from, to, count = "(" .. prefix .. after, "(" .. prefix .. "\255", math.max(budget, 1)
  tree.save_index()
  local members = redis.call("ZRANGEBYLEX", K.wait_index, from, to, "LIMIT", 0, count)
  for _, member in ipairs(members) do
    tree.update(string.match(member, "^%S+ (.*)$"), sleeping.why)
  end
  budget = budget - 1 - #members
  return members[count] and string.sub(members[count], #prefix + 1)
end

-- Carry out the wake-ups. Returns whether all are done, which they must be before anybody is
-- served.
function sleeping.carry_out()
  if not (meta.fields.waking or next(pending)) then
    return true
  elseif meta.fields.waking then
    local earlier = redis.call("HRANDFIELD", K.wait_wakes, WOKEN_PER_CALL, "WITHVALUES")
    for i = 1, #earlier, 2 do
      pending[earlier[i]] = pending[earlier[i]] or earlier[i + 1]
      redis.call("HDEL", K.wait_wakes, earlier[i])
    end
  end
  local left = {}
  for prefix, after in pairs(pending) do
    after = budget <= 0 and after or wake_some(prefix, after)
    if after then
      left[#left + 1] = prefix
      left[#left + 1] = after
    end
  end
  pending = {}
  util.call_with_all("HSET", K.wait_wakes, left)
  if left[1] or meta.fields.waking then
    meta.set("waking", redis.call("EXISTS", K.wait_wakes) == 1 and "1" or nil)
  end
  return not meta.fields.waking
end

return sleeping
