-- inspect: a queue as an operator sees it.
-- Reply  {now, paused, leader, depth, oldest (since when a key has been ready),
--        keys = {state: [[key, priority, attempts, time, token, reason]]}}
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")

local PRIORITIES_SEARCHED = 1000

local function list(state, zset, limit)
  local rows, listed =
    {}, limit > 0 and redis.call("ZRANGE", zset, 0, limit - 1, "WITHSCORES") or {}
  for i = 1, #listed, 2 do
    local key = entries.key_of(listed[i], state)
    local entry = state == "delayed" and entries.new(0, entries.NEW) or entries.load(key)
    local time = state == "ready" and entry.since or tonumber(listed[i + 1])
    rows[#rows + 1] =
      { key, entry.priority, entry.attempts, time, entry.token, entry.note.reason or "" }
  end
  return rows
end

-- The first key of each priority is its oldest.
local function oldest_ready()
  local after, oldest = "-inf", nil
  for _ = 1, PRIORITIES_SEARCHED do
    local first = redis.call("ZRANGEBYSCORE", K.ready, after, "+inf", "WITHSCORES", "LIMIT", 0, 1)
    if not first[1] then
      break
    end
    local since = entries.load(entries.key_of(first[1], "ready")).since
    oldest, after = math.min(oldest or since, since), "(" .. util.int(tonumber(first[2]))
  end
  return oldest
end

local function run(request)
  local depth = { delayed = redis.call("ZCARD", K.delayed) }
  local keys = { delayed = list("delayed", K.delayed, request.limit) }
  for state, zset in pairs(entries.ZSETS) do
    depth[state], keys[state] = redis.call("ZCARD", zset), list(state, zset, request.limit)
  end
  return {
    now = call.now,
    paused = meta.fields.paused == "1",
    leader = redis.call("GET", K.leader) or nil,
    depth = depth,
    oldest = oldest_ready(),
    keys = keys,
  }
end

return { run = run }
