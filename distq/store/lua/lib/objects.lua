-- The stored objects and their decisions. They are opaque here: msgpack if Python wrote them, and
-- JSON if a script did.
--
--   objects    hash  key -> manifest
--   versions   hash  key -> the nonce of the last call that changed its object or decision. A task
--                    that needs no cycle has no object here, and its version begins with "t".
--   decisions  hash  key -> decision
--   groups     zset  "group key", in text order: the policies, each workload's observed
--                    decisions, and the members of the gangs of tasks
local K = require("keys")
local log = require("store.lua.lib.log")

local objects = {}

function objects.version(key)
  return redis.call("HGET", K.versions, key) or ""
end

function objects.put(key, manifest)
  redis.call("HSET", K.objects, key, manifest)
  redis.call("HSET", K.versions, key, log.nonce)
  log.add(key, "put")
end

function objects.remove(key)
  for _, hash in ipairs({ K.objects, K.versions, K.decisions }) do
    redis.call("HDEL", hash, key)
  end
  log.add(key, "removed")
end

function objects.renew_version(key)
  redis.call("HSET", K.versions, key, log.nonce)
  log.add(key, "touched")
end

function objects.set_decision(key, decision)
  redis.call("HSET", K.decisions, key, decision)
  objects.renew_version(key)
end

function objects.add_to_group(group, key)
  redis.call("ZADD", K.groups, 0, group .. " " .. key)
end

function objects.remove_from_group(group, key)
  redis.call("ZREM", K.groups, group .. " " .. key)
end

-- The keys in a group, in text order. `limit`, `after` (a key) and their `prefix` are optional.
function objects.in_group(group, limit, after, prefix)
  local start = "(" .. group .. " "
  local from, to = start .. (after or ""), start .. (prefix or "") .. "\255"
  local keys = redis.call("ZRANGEBYLEX", K.groups, from, to, "LIMIT", 0, limit or -1)
  for i, member in ipairs(keys) do
    keys[i] = string.sub(member, #group + 2)
  end
  return keys
end

return objects
