-- administer: what an operator may do to a queue.
-- Request paused ("1" or "0"); or action (retry or remove) with keys, or with place for the first
--         keys of that place (which may be "delayed")
-- Reply   {changed = [keys], more = the place has further keys}
-- include queue/lua/state.lua
local KEYS_PER_CALL = 500

if request.paused then
  set_meta("paused", request.paused)
  return ring(K.marker)
end

local function retry(key, entry)
  if entry and (entry.state == "dead" or entry.state == "backoff" or entry.state == "parked") then
    enqueue(key, entry.priority, NEW)
    return true
  end
end

local function remove(key, entry)
  local had_timer = redis.call("ZREM", K.delayed, key) == 1
  if request.place == "delayed" or not entry then
    return had_timer
  end
  redis.call("HDEL", K.failures, key)
  remove_key(key, entry)
  if hooks.removed then
    hooks.removed(key)
  end
  return true
end

cause = "operator"
local keys, changed = request.keys, {}
if request.place then
  keys = redis.call("ZRANGE", PLACES[request.place] or K.delayed, 0, KEYS_PER_CALL - 1)
  for i, member in ipairs(keys) do
    keys[i] = request.place == "ready" and string.sub(member, TICK_WIDTH + 1) or member
  end
end
for _, key in ipairs(keys) do
  if (request.action == "retry" and retry or remove)(key, load_entry(key)) then
    changed[#changed + 1] = key
  end
end
return { changed = changed, more = request.place ~= nil and #keys == KEYS_PER_CALL }
