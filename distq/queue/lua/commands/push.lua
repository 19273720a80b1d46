-- push: each key is leased once more, whatever it was waiting for; now, or `after` a delay.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")
local state = require("queue.lua.lib.state")

-- It takes the place of a push that was to come later.
local function push(key, priority, request)
  local delays = require("queue.lua.lib.delays")
  local group, pending = request.group, delays.pushed(key)
  if pending then
    priority = request.raise_only and math.max(priority, pending.priority) or priority
    group = group or pending.group
  end
  if request.after then
    local how = { priority = priority, group = group, raise_only = request.raise_only }
    return delays.push(key, request.after, how)
  elseif pending then
    delays.cancel(key)
  end
  state.enqueue(key, priority, entries.NEW, "added", group, request.raise_only)
end

local function run(request)
  local keys, priorities, members, fields = request.keys, request.priorities or {}, {}, {}
  local known, lane, now = redis.call("HMGET", K.entries, unpack(keys)), entries.NEW, call.now
  local pending = meta.fields.has_delays and redis.call("HMGET", K.delayed_as, unpack(keys)) or {}
  local is_plain = not (request.after or request.group)
  for i, key in ipairs(keys) do
    local priority = priorities[i] or 0
    if known[i] or pending[i] or not is_plain then
      push(key, priority, request)
    else -- What `enqueue` would do, but with one command for all the new keys.
      local arrival, at = entries.next_sequence(), #members
      members[at + 1] = util.int(entries.score(priority, lane))
      members[at + 2] = entries.sortable(arrival) .. key
      fields[at + 1], fields[at + 2] =
        key, string.format(entries.ORDER, priority, lane, arrival, now)
    end
  end
  if members[1] then
    redis.call("ZADD", K.ready, unpack(members))
    redis.call("HSET", K.entries, unpack(fields))
    state.count_move("ready", "added", #members / 2)
    util.notify(K.marker)
  end
end

return { run = run }
