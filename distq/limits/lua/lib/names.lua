-- The names that a partition's limits use, by which a submitter tells a near miss: see names.py.
--
--   rules  hash  "names" -> {name: how many objects have it}, and "names of <key>" -> a list
--   meta   hash  "names" -> a version, which changes when a name comes or goes
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")

local names = {}
local counts

call.on_start(function()
  counts = nil
end)

local function count(list, step, version)
  for _, name in ipairs(list) do
    local before = counts[name] or 0
    counts[name] = before + step > 0 and before + step or nil
    if before == 0 or not counts[name] then
      meta.set("names", next(counts) and version or nil)
    end
  end
end

-- `text` is a JSON list, or nil if the object has no names.
function names.set(key, text, version)
  local field = "names of " .. key
  local old = redis.call("HGET", K.rules, field)
  if old == (text or false) then
    return
  elseif text then
    redis.call("HSET", K.rules, field, text)
  else
    redis.call("HDEL", K.rules, field)
  end
  counts = counts or cjson.decode(redis.call("HGET", K.rules, "names") or "{}")
  count(cjson.decode(text or "[]"), 1, version)
  count(cjson.decode(old or "[]"), -1, version)
end

local function all_names()
  return util.decode_constant(redis.call("HGET", K.rules, "names") or "{}")
end

-- Whether a pool lists any of these resources.
function names.is_pooled(requests)
  local known = all_names()
  for resource in pairs(requests) do
    if known["pooled * " .. resource] then
      return true
    end
  end
  return false
end

function names.has_label(label)
  for name in pairs(all_names()) do
    if string.match(name, "^label %S+ (.*)") == label then
      return true
    end
  end
  return false
end

-- The resources among these that a rate counts and that no pool lists, or nil.
function names.only_rated(requests)
  local known, found = all_names(), {}
  for resource in pairs(requests) do
    found[#found + 1] = known["rated * " .. resource]
        and not known["pooled * " .. resource]
        and resource
      or nil
  end
  return util.or_nil(found)
end

function names.report()
  return { names = meta.fields.names or "", counts = redis.call("HGET", K.rules, "names") or "{}" }
end

function names.save()
  if counts and next(counts) then
    redis.call("HSET", K.rules, "names", cjson.encode(counts))
  elseif counts then
    redis.call("HDEL", K.rules, "names")
  end
end

return names
