-- Waking the keys that are parked on an event, a bounded number at a time.
--
--   waking  zset  event -> the sequence number when it came, while it has keys left to wake
local K = require("keys")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")
local state = require("queue.lua.lib.state")

local events = {}

-- Wake keys that were parked on `event` before `sequence`. Returns how many, at most `limit`.
function events.wake(event, sequence, limit)
  local prefix = entries.name_prefix(event)
  local from, to = "[" .. prefix, "(" .. prefix .. util.sortable(sequence)
  local members = redis.call("ZRANGEBYLEX", K.waiters, from, to, "LIMIT", 0, limit)
  for _, member in ipairs(members) do
    local key = string.sub(member, #prefix + entries.SEQUENCE_WIDTH + 1)
    state.wake(key, entries.load(key), event)
  end
  if #members == limit then
    redis.call("ZADD", K.waking, util.int(sequence), event)
  else
    redis.call("ZREM", K.waking, event)
  end
  return #members
end

return events
