-- A BinderQueue's units of members, as an extension of the state machine. A unit's key is
-- "u" .. its name. A member that goes alone has the key "m" .. its name, and is its one member.
--
--   units    hash  name -> {min, priority, status, activated}, as JSON
--   members  zset  key .. sequence .. member, in text order: each key's members by arrival
--   homes    hash  member -> its membership {key, unit, sequence (stored as "tick")}, as JSON
--
-- A lease covers the members that joined before it began.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")
local hooks = require("queue.lua.lib.hooks")
local state = require("queue.lua.lib.state")

local units = { SCHEDULED = "scheduled" }

function units.load(name)
  return cjson.decode(redis.call("HGET", K.units, name) or "{}")
end

function units.save(name, unit)
  if next(unit) then
    redis.call("HSET", K.units, name, cjson.encode(unit))
  else
    redis.call("HDEL", K.units, name)
  end
end

function units.name_of(key)
  return string.match(key, "^u(.*)$")
end

function units.decode_membership(text)
  return text and util.renamed(cjson.decode(text), { tick = "sequence" }) or nil
end

function units.membership(member)
  return units.decode_membership(redis.call("HGET", K.homes, member))
end

function units.add_member(member, key, unit)
  local sequence = util.sortable(meta.next_sequence())
  redis.call("HSET", K.homes, member, cjson.encode({ key = key, tick = sequence, unit = unit }))
  redis.call("ZADD", K.members, 0, entries.name_prefix(key) .. sequence .. member)
end

function units.remove_member(member, key, sequence)
  redis.call("HDEL", K.homes, member)
  redis.call("ZREM", K.members, entries.name_prefix(key) .. sequence .. member)
end

local function each_member(key)
  local listed, i = util.with_prefix(K.members, entries.name_prefix(key)), 0
  local width = entries.SEQUENCE_WIDTH
  return function()
    i = i + 1
    if listed[i] then
      return string.sub(listed[i], width + 1), string.sub(listed[i], 1, width)
    end
  end
end

-- From now on each member goes alone.
local function split(key, entry, cause)
  state.remove(key, entry)
  for member, sequence in each_member(key) do
    units.remove_member(member, key, sequence)
    units.add_member(member, "m" .. member, units.name_of(key))
    state.enqueue("m" .. member, entry.priority, entries.NEW, cause)
  end
end

-- A key is neither ready nor backing off unless it has members enough.
local function divert(key, entry, cause)
  local prefix, name = entries.name_prefix(key), units.name_of(key)
  local size = redis.call("ZLEXCOUNT", K.members, "[" .. prefix, "(" .. prefix .. "\255")
  local unit = name and units.load(name) or { min = 1 }
  if size == 0 then
    state.remove(key, entry)
    if unit.activated then
      unit.activated = nil
      units.save(name, unit)
    end
  elseif unit.activated or (unit.min and size >= unit.min) then
    return false
  elseif unit.status == units.SCHEDULED then
    split(key, entry, cause)
  elseif entry.state ~= "waiting" then
    state.move("waiting", key, entry, cause, call.now)
  end
  return true
end

-- Only a key with members stays dead.
local function died(key, cause)
  if not util.with_prefix(K.members, entries.name_prefix(key), 1)[1] then
    divert(key, entries.load(key), cause)
  end
end

-- The key's members or its unit have changed. A lease is left to end first.
function units.reconsider(key, cause, priority)
  local entry = entries.load(key)
  if not entry then
    return
  end
  entry.priority = priority or entry.priority
  entries.save(key, entry)
  if entry.state == "waiting" or entry.state == "ready" then
    state.make_ready(key, entry, cause, entry.state == "ready")
  elseif entry.state == "backoff" then
    divert(key, entry, cause)
  elseif entry.state == "dead" then
    died(key, cause)
  end
end

table.insert(hooks.divert, divert)
table.insert(hooks.died, died)

table.insert(hooks.removed, function(key)
  for member, sequence in each_member(key) do
    units.remove_member(member, key, sequence)
  end
end)

table.insert(hooks.leased, function(keys, reply)
  reply.units = {}
  for i, key in ipairs(keys) do
    reply.units[i] = { name = string.sub(key, 2), members = {} }
    for member in each_member(key) do
      table.insert(reply.units[i].members, member)
    end
  end
end)

table.insert(hooks.finished, function(key, entry)
  for member, sequence in each_member(key) do
    if tonumber(sequence, 16) < entry.sequence then
      units.remove_member(member, key, sequence)
    end
  end
  local name = units.name_of(key)
  if name then
    local unit = units.load(name)
    unit.status, unit.activated = unit.min and units.SCHEDULED or unit.status, nil
    units.save(name, unit)
    if unit.status == units.SCHEDULED then
      return split(key, entry, "added")
    end
  end
  entry.attempts = 0
  state.make_ready(key, entry, "added")
end)

return units
