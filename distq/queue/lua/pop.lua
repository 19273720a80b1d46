-- pop: lease the best ready keys. One whose last lease lapsed is leased alone.
-- Request limit (may be 0), lease (ms), token; finished {key, token, forget}: a lease to end first
-- Reply   {items = [[key, priority, attempts, since, first, extra]], lost = finished had passed on}
-- include queue/lua/settle.lua
local result, finished = { items = {} }, request.finished
if finished then
  local entry = held_entry(finished.key, finished.token)
  result.lost = not entry
  if entry then
    end_lease(finished.key, entry, { to = "done" })
    if finished.forget then
      redis.call("HDEL", K.failures, finished.key)
    end
  end
end

local more = hooks.before_pop and hooks.before_pop()

-- One more than asked for shows whether any stay behind.
local keys = meta.paused ~= "1" and redis.call("ZRANGE", K.ready, 0, request.limit) or {}
local available, taken = #keys, 0
if available > 0 and request.limit > 0 then
  for i, member in ipairs(keys) do
    keys[i] = string.sub(member, TICK_WIDTH + 1)
  end
  local texts = redis.call("HMGET", K.entries, unpack(keys))
  local tick, deadline, entries, leases = next_tick(), int(now + request.lease), {}, {}
  for i = 1, math.min(available, request.limit) do
    local key, entry = keys[i], decode(texts[i])
    if entry.lapses > 0 and i > 1 then
      break
    end
    entry.state, entry.token, entry.tick = "leased", request.token, tick
    entry.attempts = entry.attempts + 1
    entry.first = entry.attempts == 1 and now or entry.first
    entries[2 * i - 1], entries[2 * i] = key, encode(entry)
    leases[2 * i - 1], leases[2 * i] = deadline, key
    local extra = hooks.leased and hooks.leased(key, entry) or nil
    result.items[i] = { key, entry.priority, entry.attempts, entry.since, entry.first, extra }
    taken = i
    if entry.lapses > 0 then
      break
    end
  end
  redis.call("HSET", K.entries, unpack(entries))
  redis.call("ZADD", K.leased, unpack(leases))
  redis.call("ZREMRANGEBYRANK", K.ready, 0, taken - 1)
  wake_leader_by(now + request.lease)
end

if taken < available or more then
  ring(K.marker)
else
  redis.call("DEL", K.marker)
end
return result
