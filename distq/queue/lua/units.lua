-- Units of members, on top of the state machine. A unit's key is "u" .. its name. A member that
-- goes alone has the key "m" .. its name, and is that key's one member.
--
--   units    hash  name -> {min, priority, status, activated}, as JSON
--   members  zset  key .. tick .. member, in text order: each key's members by arrival
--   homes    hash  member -> {key, tick, unit}, as JSON
--
-- A lease covers the members that joined before it began.
-- include queue/lua/state.lua
local SCHEDULED = "scheduled"

local function load_unit(name)
  return cjson.decode(redis.call("HGET", K.units, name) or "{}")
end

local function save_unit(name, unit)
  if next(unit) then
    redis.call("HSET", K.units, name, cjson.encode(unit))
  else
    redis.call("HDEL", K.units, name)
  end
end

local function unit_of(key)
  return string.match(key, "^u(.*)$")
end

local function load_home(member)
  local text = redis.call("HGET", K.homes, member)
  return text and cjson.decode(text) or nil
end

local function list_member(member, key, unit)
  local home = { key = key, tick = tick_text(next_tick()), unit = unit }
  redis.call("HSET", K.homes, member, cjson.encode(home))
  redis.call("ZADD", K.members, 0, name_prefix(key) .. home.tick .. member)
end

local function unlist_member(member, key, tick)
  redis.call("HDEL", K.homes, member)
  redis.call("ZREM", K.members, name_prefix(key) .. tick .. member)
end

local function each_member(key)
  local listed, i = with_prefix(K.members, name_prefix(key)), 0
  return function()
    i = i + 1
    if listed[i] then
      return string.sub(listed[i], TICK_WIDTH + 1), string.sub(listed[i], 1, TICK_WIDTH)
    end
  end
end

local function send_alone(member, unit, priority)
  list_member(member, "m" .. member, unit)
  enqueue("m" .. member, priority, NEW)
end

local function scatter(key, entry)
  remove_key(key, entry)
  for member, tick in each_member(key) do
    unlist_member(member, key, tick)
    send_alone(member, unit_of(key), entry.priority)
  end
end

-- A key is neither ready nor backing off unless it has members enough.
function hooks.divert(key, entry)
  local prefix, name = name_prefix(key), unit_of(key)
  local size = redis.call("ZLEXCOUNT", K.members, "[" .. prefix, "(" .. prefix .. "\255")
  local unit = name and load_unit(name) or { min = 1 }
  if size == 0 then
    remove_key(key, entry)
    if unit.activated then
      unit.activated = nil
      save_unit(name, unit)
    end
  elseif unit.activated or (unit.min and size >= unit.min) then
    return false
  elseif unit.status == SCHEDULED then
    scatter(key, entry)
  elseif entry.state ~= "waiting" then
    move("waiting", key, entry, now)
  end
  return true
end

-- The key's members or its unit have changed. A lease is left to end first.
local function reconsider(key, priority)
  local entry = load_entry(key)
  if not entry then
    return
  end
  entry.priority = priority or entry.priority
  save_entry(key, entry)
  if entry.state == "waiting" or entry.state == "ready" then
    make_ready(key, entry, entry.state == "ready")
  elseif entry.state == "backoff" then
    hooks.divert(key, entry)
  elseif entry.state == "dead" then
    hooks.died(key)
  end
end

-- Only a key with members stays dead.
function hooks.died(key)
  if not with_prefix(K.members, name_prefix(key), 1)[1] then
    hooks.divert(key, load_entry(key))
  end
end

function hooks.removed(key)
  for member, tick in each_member(key) do
    unlist_member(member, key, tick)
  end
end

function hooks.leased(keys)
  local units = {}
  for i, key in ipairs(keys) do
    units[i] = { name = string.sub(key, 2), members = {} }
    for member in each_member(key) do
      table.insert(units[i].members, member)
    end
  end
  return units
end

function hooks.finished(key, entry)
  for member, tick in each_member(key) do
    if tonumber(tick, 16) < entry.tick then
      unlist_member(member, key, tick)
    end
  end
  cause = "added"
  local name = unit_of(key)
  if name then
    local unit = load_unit(name)
    unit.status, unit.activated = unit.min and SCHEDULED or unit.status, nil
    save_unit(name, unit)
    if unit.status == SCHEDULED then
      return scatter(key, entry)
    end
  end
  entry.attempts = 0
  make_ready(key, entry)
end
