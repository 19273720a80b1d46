-- Keys that are to be added later. That is a timer and not a state: the key may be anywhere.
--
--   delayed     zset  key -> when to add it
--   delayed_as  hash  key -> {priority, group, raise_only}, as JSON, if it was pushed for later
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local bell = require("queue.lua.lib.bell")
local entries = require("queue.lua.lib.entries")
local state = require("queue.lua.lib.state")

local delays = {}

function delays.pushed(key)
  local text = meta.fields.has_delays and redis.call("HGET", K.delayed_as, key)
  return text and cjson.decode(text) or nil
end

-- Returns whether the key had a timer.
function delays.cancel(key)
  if meta.fields.has_delays then
    redis.call("HDEL", K.delayed_as, key)
  end
  return redis.call("ZREM", K.delayed, key) == 1
end

function delays.push(key, after, how)
  local due = util.int(call.now + after)
  if how.raise_only then
    redis.call("ZADD", K.delayed, "LT", due, key)
  else
    redis.call("ZADD", K.delayed, due, key)
  end
  redis.call("HSET", K.delayed_as, key, cjson.encode(how))
  meta.set("has_delays", "1")
  bell.ring_by(call.now + after)
end

function delays.fire(key)
  local how = delays.pushed(key) or { priority = 0 }
  delays.cancel(key)
  state.enqueue(key, how.priority, entries.NEW, "delay_complete", how.group, how.raise_only)
end

return delays
