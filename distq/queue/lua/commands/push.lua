-- push: each key is leased once more, whatever it was waiting for.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")
local state = require("queue.lua.lib.state")

local function run(request)
  local keys, priorities, members, fields = request.keys, request.priorities or {}, {}, {}
  local known, lane, now = redis.call("HMGET", K.entries, unpack(keys)), entries.NEW, call.now
  for i, key in ipairs(keys) do
    local priority = priorities[i] or 0
    if known[i] then
      state.enqueue(key, priority, lane, "added")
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
