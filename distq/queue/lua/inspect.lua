-- inspect: a queue as an operator sees it.
-- Request limit (how many keys of each place to list; may be 0)
-- Reply   {now, paused, leader, depth, oldest (since when a key has been ready),
--         keys = {place: [[key, priority, attempts, score, token, reason]]}}
-- include queue/lua/state.lua
local PRIORITIES_SEARCHED = 1000

local result = {
  now = now, paused = meta.paused == "1", leader = redis.call("GET", K.leader) or nil,
  depth = { delayed = redis.call("ZCARD", K.delayed) }, keys = { delayed = {} },
}

local function first_of(zset)
  return request.limit > 0 and redis.call("ZRANGE", zset, 0, request.limit - 1, "WITHSCORES") or {}
end

for state, place in pairs(PLACES) do
  result.depth[state], result.keys[state] = redis.call("ZCARD", place), {}
  local listed = first_of(place)
  for i = 1, #listed, 2 do
    local key = state == "ready" and string.sub(listed[i], TICK_WIDTH + 1) or listed[i]
    local entry = load_entry(key)
    local time = state == "ready" and entry.since or tonumber(listed[i + 1])
    local row = { key, entry.priority, entry.attempts, time, entry.token, entry.note.reason or "" }
    table.insert(result.keys[state], row)
  end
end

local timers = first_of(K.delayed)
for i = 1, #timers, 2 do
  table.insert(result.keys.delayed, { timers[i], 0, 0, tonumber(timers[i + 1]), "", "" })
end

-- The first key of each priority is its oldest.
local after = "-inf"
for _ = 1, PRIORITIES_SEARCHED do
  local first = redis.call("ZRANGEBYSCORE", K.ready, after, "+inf", "WITHSCORES", "LIMIT", 0, 1)
  if not first[1] then
    break
  end
  local since = load_entry(string.sub(first[1], TICK_WIDTH + 1)).since
  result.oldest, after = math.min(result.oldest or since, since), "(" .. int(tonumber(first[2]))
end
return result
