-- pop: lease the best ready keys. One whose last lease lapsed is leased alone.
-- Request limit (may be 0), lease (ms), token; finished {key, token, forget}: a lease to end first;
--         excuses [[key, token]]: leases that an outage kept this caller from renewing or ending
-- Reply   {keys, entries (beside keys; only the first half for a first attempt),
--         extras (from `hooks.leased`), now, lost = finished had passed on}
-- include queue/lua/settle.lua
-- include queue/lua/lapses.lua
local result, finished = { keys = {}, entries = {}, now = now }, request.finished
if finished then
  result.lost = finish_leases({ finished.key }, { finished.token })[1] ~= nil
  if finished.forget and not result.lost then
    redis.call("HDEL", K.failures, finished.key)
  end
end
for _, lease in ipairs(request.excuses or {}) do
  excuse(unpack(lease))
end

local more = hooks.before_pop and hooks.before_pop()

-- One more than asked for shows whether any stay behind.
local members = meta.paused ~= "1" and redis.call("ZRANGE", K.ready, "0", int(request.limit)) or {}
local keys, texts, available = result.keys, result.entries, #members
for i = 1, math.min(available, request.limit) do
  keys[i] = string.sub(members[i], TICK_WIDTH + 1)
end
if keys[1] then
  local tick, deadline, entries, leases = next_tick(), int(now + request.lease), {}, {}
  local first_lease = string.format(PROGRESS, "leased", 1, 0, now, tick, request.token)
  for i, text in ipairs(redis.call("HMGET", K.entries, unpack(keys))) do
    local entry = string.find(text, "|", 1, true) and decode(text)
    local alone = entry and entry.lapses > 0
    if alone and i > 1 then
      break
    elseif entry then
      entry.state, entry.token, entry.tick = "leased", request.token, tick
      entry.attempts = entry.attempts + 1
      entry.first = entry.attempts == 1 and now or entry.first
      entry.note.excused = alone or nil
      text = encode(entry)
    end
    texts[i] = text
    entries[2 * i - 1], entries[2 * i] = keys[i], entry and text or text .. first_lease
    leases[2 * i - 1], leases[2 * i] = deadline, keys[i]
    if alone then
      break
    end
  end
  for i = #keys, #texts + 1, -1 do
    keys[i] = nil
  end
  redis.call("HSET", K.entries, unpack(entries))
  redis.call("ZADD", K.leased, unpack(leases))
  redis.call("ZREMRANGEBYRANK", K.ready, "0", int(#keys - 1))
  wake_leader_by(now + request.lease)
  result.extras = hooks.leased and hooks.leased(keys)
end

if #keys < available or more then
  ring(K.marker)
else
  redis.call("DEL", K.marker)
end
return result
