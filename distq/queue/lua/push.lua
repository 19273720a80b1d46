-- push: each key is leased once more, whatever it was waiting for.
-- Request keys (distinct), priorities (a list beside keys; absent means all zero)
-- include queue/lua/state.lua
local keys, priorities, members, entries = request.keys, request.priorities or {}, {}, {}
local known = redis.call("HMGET", K.entries, unpack(keys))
for i, key in ipairs(keys) do
  local priority = priorities[i] or 0
  if known[i] then
    enqueue(key, priority, NEW)
  else -- What `enqueue` would do, but with one command for all the new keys.
    local arrival, at = next_tick(), #members
    members[at + 1], members[at + 2] = int(score_of(priority, NEW)), tick_text(arrival) .. key
    entries[at + 1], entries[at + 2] = key, string.format(ORDER, priority, NEW, arrival, now)
  end
end
if members[1] then
  redis.call("ZADD", K.ready, unpack(members))
  redis.call("HSET", K.entries, unpack(entries))
  count_move("ready", #members / 2)
  ring(K.marker)
end
