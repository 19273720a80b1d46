-- Whether a task has just one pool to go to. profiles/jobs/profile.py chooses among several.
--
--   pools  hash  a pool's key -> what `Pool.rule` gives, as JSON
--                "queue <name>" and "all" -> the keys of that queue's pools, and of all
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")

local NOTHING, MOST_COMPARED = {}, 32

local pools = {}
local fields

call.on_start(function()
  fields = {}
end)

local function read(...)
  local names = { ... }
  if fields[names[#names]] == nil or fields[names[1]] == nil then
    for i, text in ipairs(meta.fields.pools and redis.call("HMGET", K.pools, ...) or NOTHING) do
      fields[names[i]] = fields[names[i]] or text and util.decode_constant(text)
    end
  end
  return fields[names[1]] or nil
end

function pools.named(name)
  return read("Pool/" .. name)
end

local function tolerates(toleration, taint)
  local operator = toleration.operator or "Equal"
  return (toleration.effect or taint.effect) == taint.effect
    and (toleration.key or taint.key) == taint.key
    and (
      operator == "Exists"
      or (operator == "Equal" or operator == "") and toleration.value == taint.value
    )
end

local function is_off_pool(spec, resource)
  for _, name in ipairs(spec.offPool or NOTHING) do
    if name == resource then
      return true
    end
  end
  return false
end

function pools.may_take(pool, spec)
  for resource, amount in pairs(spec.requests or NOTHING) do
    local size = (pool.sizes or NOTHING)[resource]
      or (pool.lists_all and not is_off_pool(spec, resource) and "0")
    if size and require("limits.lua.lib.amounts").exceeds(amount, size) then
      return false
    elseif (pool.devices or NOTHING)[resource] and amount % 1000 ~= 0 then
      return false
    end
  end
  for _, taint in ipairs(pool.taints or NOTHING) do
    local is_tolerated = false
    for _, toleration in ipairs(spec.tolerations or NOTHING) do
      is_tolerated = is_tolerated or tolerates(toleration, taint)
    end
    if not is_tolerated then
      return false
    end
  end
  local selector = spec.poolSelector
  return not pool.has_no_slots
    and (
      not selector or require("limits.lua.lib.selection").matches(selector, pool.labels or NOTHING)
    )
end

local function able_among(keys, spec)
  local able = {}
  if keys[1] then
    read(unpack(keys))
  end
  for _, key in ipairs(keys) do
    able[#able + 1] = pools.may_take(read(key), spec) and fields[key] or nil
  end
  return able
end

-- The name that work on a queue is charged to, and its pool if it has one. A queue with no pool has
-- an account all the same, in case a pool of its name is declared later.
function pools.on_queue(queue)
  local name = util.quote(queue)
  local keys = read("queue " .. queue, "Pool/" .. name)
  if keys then
    return read(keys[1]).name, fields[keys[1]]
  end
  return pools.named(name) and name .. "~" or name
end

-- The same for a task, or nothing if it takes a cycle to tell where it goes, or why it cannot.
function pools.only_one_for(spec)
  local name, pool
  if spec.queue then
    name, pool = pools.on_queue(spec.queue)
  end
  if name and not pool then
    return not spec.poolSelector and name or nil
  elseif meta.fields.has_plugins or (not name and meta.number("pools") > MOST_COMPARED) then
    return nil
  end
  local able = able_among(read(name and "queue " .. spec.queue or "all") or NOTHING, spec)
  if able[1] and not able[2] then
    return able[1].name, able[1]
  end
end

-- The pools that list devices of any of these resources.
function pools.with_devices(requests)
  local found = {}
  for _, key in
    ipairs(require("limits.lua.lib.names").is_pooled(requests) and read("all") or NOTHING)
  do
    local pool, is_found = read(key), false
    for resource in pairs(pool.devices or NOTHING) do
      is_found = is_found or (requests[resource] or "0") ~= "0"
    end
    found[#found + 1] = is_found and pool or nil
  end
  return found
end

-- Whether an admitted task that has not started would be better placed anew.
function pools.is_stranded(task)
  local pool = task.queue and not (task.spec.queue or task.outside) and pools.named(task.pool)
  if pool == false or (pool and pool.queue == task.queue and not pool.is_unserved) then
    return false
  elseif not pool or pool.queue ~= task.queue then
    return task.queue ~= nil
  end
  for _, other in ipairs(able_among(read("all"), task.spec)) do
    if not other.is_unserved then
      return true
    end
  end
  return false
end

local function list(field, key, is_listed)
  local keys = {}
  for _, other in ipairs(read(field) or NOTHING) do
    keys[#keys + 1] = other ~= key and other or nil
  end
  keys[#keys + 1] = is_listed and key or nil
  table.sort(keys)
  fields[field] = keys[1] and keys or false
  if keys[1] then
    redis.call("HSET", K.pools, field, cjson.encode(keys))
  else
    redis.call("HDEL", K.pools, field)
  end
  return #keys
end

-- `text` is the pool's rule, or nil if it is deleted. Returns whether anything has changed, and
-- whether that could send a held task elsewhere.
function pools.set(key, text)
  local old, new, before = read(key), text and cjson.decode(text), redis.call("HGET", K.pools, key)
  if before == (text or false) then
    return false
  end
  if old then
    list("queue " .. old.queue, key, false)
  end
  if new then
    list("queue " .. new.queue, key, true)
    redis.call("HSET", K.pools, key, text)
  else
    redis.call("HDEL", K.pools, key)
  end
  fields[key] = new or false
  local count = list("all", key, new ~= nil)
  meta.set("pools", count > 0 and count or nil)
  return true, not (old and new) or old.fingerprint ~= new.fingerprint
end

return pools
