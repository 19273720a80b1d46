-- sources: read and store the records of the objects from which others are made. No worker reads
-- them, so they are not logged.
--
--   sources      hash  key -> a record, as msgpack
--   source_keys  zset  the same keys, in text order
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")

local KEYS_PER_PAGE = 500

local operations = {}

-- Reply  {any, mirrored}: whether there are sources, and whether a writer with a fencing token
--        keeps the partition equal to something else
function operations.look_for_sources()
  return { any = redis.call("EXISTS", K.sources) == 1, mirrored = meta.fields.generation ~= nil }
end

-- Reply  {keys, more}
function operations.list_sources(request)
  local keys = {}
  for _, prefix in ipairs(request.prefixes) do
    local from = "(" .. (request.after and request.after > prefix and request.after or prefix)
    local to, most = "(" .. prefix .. "\255", KEYS_PER_PAGE - #keys
    for _, key in ipairs(redis.call("ZRANGEBYLEX", K.source_keys, from, to, "LIMIT", 0, most)) do
      keys[#keys + 1] = key
    end
  end
  return { keys = keys, more = #keys == KEYS_PER_PAGE }
end

-- Attaches a record, or nothing, for each key.
function operations.fetch_sources(request)
  for _, key in ipairs(request.keys) do
    call.attach(redis.call("HGET", K.sources, key))
  end
end

-- Reply  {stale}, with nothing written, if a record is no longer the one that was read
function operations.store_sources(request)
  for _, each in ipairs(request.records) do
    if (redis.call("HGET", K.sources, each.key) or "") ~= call.blob(each.before) then
      return { stale = true }
    end
  end
  for _, each in ipairs(request.records) do
    if call.blob(each.after) == "" then
      redis.call("HDEL", K.sources, each.key)
      redis.call("ZREM", K.source_keys, each.key)
    else
      redis.call("HSET", K.sources, each.key, call.blob(each.after))
      redis.call("ZADD", K.source_keys, 0, each.key)
    end
  end
end

local function run(request)
  return operations[request.op](request)
end

return { run = run }
