-- A held task's place among the waiters.
--
--   wait_counts  hash  account or tenant -> how many tasks wait for it
--   task_lines   zset  "line rank key", in text order, for people to look at. A line is a
--                      throttle's account, "Pool", or "@since", where the time is the rank.
--
-- A place is {path, order, since, has_pool, slept}. It is stored with the task.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local causes = require("waiting.lua.lib.causes")
local sleeping = require("waiting.lua.lib.sleeping")
local tree = require("waiting.lua.lib.tree")

local places = {}
-- `last_turns` has the turns of tenants whose last task has left, as it may only be moving.
local counts, unsaved, last_turns

call.on_start(function()
  counts, unsaved, last_turns = {}, {}, {}
end)

local function read_counts(words)
  local unread = {}
  for _, word in ipairs(words) do
    unread[#unread + 1] = not counts[word] and word or nil
  end
  local found = unread[1] and redis.call("HMGET", K.wait_counts, unpack(unread)) or unread
  for i, count in ipairs(found) do
    counts[unread[i]] = tonumber(count) or 0
  end
end

function places.count_of(word)
  read_counts({ word })
  return counts[word]
end

local function words_in(path)
  local words = {}
  for word in string.gmatch(path, " ([^=]%S*)") do
    words[#words + 1] = word
  end
  return words
end

-- Among equals, what many are likely to share comes first.
local function is_wider(a, b)
  if counts[a] ~= counts[b] then
    return counts[a] > counts[b]
  end
  local function narrowness(word)
    local _, slashes = string.gsub(word, "/", "")
    return slashes == 0 and 9 or slashes + (string.find(word, "^Cluster") and 1 or 0)
  end
  return narrowness(a) < narrowness(b) or (narrowness(a) == narrowness(b) and a < b)
end

local function count(key, place, words, change)
  local members, rank = {}, " " .. string.sub(place.order, 1, tree.RANK_WIDTH) .. " " .. key
  local function list(member)
    members[#members + 1] = change > 0 and "0" or nil
    members[#members + 1] = member
  end
  list("@since " .. util.sortable(place.since) .. " " .. key)
  for _, word in ipairs(words) do
    counts[word] = counts[word] + change
    unsaved[word] = counts[word] > 0 and counts[word]
    if string.find(word, "^%a*Throttle/") then
      list(word .. rank)
    end
  end
  if place.has_pool then
    list("Pool" .. rank)
  end
  redis.call(change > 0 and "ZADD" or "ZREM", K.task_lines, unpack(members))
  local waiting = meta.number("waiting_tasks") + change
  meta.set("waiting_tasks", waiting > 0 and waiting or nil)
  if waiting <= 0 then
    meta.set("keeps_room", nil)
    meta.set("unserved", nil)
  end
end

-- The turn of a tenant that goes by its usage, or else nil.
local function turn_by_usage(tenant)
  return string.find(tenant, "@:", 1, true) and require("waiting.lua.lib.turns").by_usage(tenant)
end

function places.add_usage(tenant, amount)
  require("limits.lua.lib.past_usage").add(tenant, amount)
  if places.count_of(tenant) > 0 then
    tree.set_turn(tenant, turn_by_usage(tenant))
  end
end

-- `route` is {accounts, tenant, demand, exemptions, pool}. Returns the place.
function places.join(key, route, order, arrival, since)
  local words, resources, sizes = { unpack(route.accounts) }, {}, {}
  words[#words + 1] = route.tenant
  read_counts(words)
  table.sort(words, is_wider)
  for resource in pairs(route.demand) do
    resources[#resources + 1] = resource ~= "pods" and resource or nil
  end
  for _, name in ipairs(route.exemptions or {}) do
    resources[#resources + 1] = name
  end
  table.sort(resources)
  for i, resource in ipairs(resources) do
    sizes[i] = route.demand[resource] or "1"
  end
  if route.tenant and counts[route.tenant] == 0 then
    tree.set_turn(route.tenant, turn_by_usage(route.tenant) or last_turns[route.tenant] or arrival)
  end
  local path = "#" .. table.concat(resources, ",") .. " " .. table.concat(words, " ")
  path = path .. " =" .. table.concat(sizes, ",")
  local place = { path = path, order = order, since = since, has_pool = route.pool and true }
  count(key, place, words, 1)
  tree.move_task(path, key, since, nil, order, sleeping.why)
  place.slept = causes.sums(path)
  return place
end

-- A task that is served has its tenant's `weight`, and that tenant goes to the back once it has had
-- so many turns. Then this returns the key of the tenant's next task, whose row shows readers the
-- turn, and the turn that was used.
function places.leave(key, place, weight)
  local words, is_served = words_in(place.path), weight
  local tenants_path, tenant = string.match(place.path, "^(.* (~%S+))")
  read_counts(words)
  count(key, place, words, -1)
  local has_turn = is_served and tenant and not string.find(tenant, "@:", 1, true)
  local turn = has_turn and tree.turn_of(tenant) .. tenant or nil
  if tenant and counts[tenant] <= 0 then
    last_turns[tenant] = not is_served and tonumber(tree.turn_of(tenant), 16) or nil
    tree.set_turn(tenant, nil)
    if meta.fields.has_tenants then
      require("waiting.lua.lib.turns").forget(tenant)
    end
  elseif
    has_turn and (weight == 1 or require("waiting.lua.lib.turns").count(tenant, weight, 1))
  then
    tree.set_turn(tenant, meta.next_sequence())
  end
  if tenant and meta.fields.keeps_room then
    sleeping.wake("@" .. tenant)
  end
  tree.move_task(place.path, key, place.since, place.order, nil, sleeping.why)
  return is_served and tenant and counts[tenant] > 0 and (tree.first_task(tenants_path)) or nil,
    turn
end

-- The task that used this turn has not started after all.
function places.give_back_turn(turn, weight)
  local digits, tenant = string.match(turn, "^(%x+)(.*)")
  read_counts({ tenant })
  if counts[tenant] > 0 and weight > 1 then
    require("waiting.lua.lib.turns").count(tenant, weight, -1)
  end
  if counts[tenant] == 0 then
    last_turns[tenant] = math.min(last_turns[tenant] or math.huge, tonumber(digits, 16))
  elseif digits < tree.turn_of(tenant) then
    tree.set_turn(tenant, tonumber(digits, 16))
    sleeping.wake(tenant)
  end
end

-- Those of these accounts that any task waits for.
function places.with_waiters(accounts)
  local found = {}
  read_counts(accounts)
  for _, account in ipairs(accounts) do
    found[#found + 1] = counts[account] > 0 and account or nil
  end
  return found
end

-- Whether a place is for the accounts and the tenant of this route.
function places.is_for(place, route)
  local words, wanted = words_in(place.path), { [route.tenant or ""] = true }
  for _, account in ipairs(route.accounts) do
    wanted[account] = true
  end
  for _, word in ipairs(words) do
    if not wanted[word] then
      return false
    end
  end
  return #words == #route.accounts + (route.tenant and 1 or 0)
    and not place.has_pool == not route.pool
end

call.on_flush(function()
  util.write_hash(K.wait_counts, unsaved)
  unsaved = {}
end)

return places
