-- inspect: a queue as an operator sees it.
-- Reply  {now, paused, leader, depth, oldest (since when a key has been ready),
--        keys = {state: [[key, priority, attempts, time, token, reason]]}}
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local delays = require("queue.lua.lib.delays")
local entries = require("queue.lua.lib.entries")
local groups = require("queue.lua.lib.groups")

local HEADS_SEARCHED = 1000

local function list(state, zset, limit, rows)
  local listed = limit > 0 and redis.call("ZRANGE", zset, 0, limit - 1, "WITHSCORES") or {}
  for i = 1, #listed, 2 do
    local key = zset == K.grouped and groups.key_of(listed[i]) or entries.key_of(listed[i], state)
    local entry = state ~= "delayed" and entries.load(key)
      or entries.new((delays.pushed(key) or {}).priority or 0, entries.NEW)
    local time = state == "ready" and entry.since or tonumber(listed[i + 1])
    rows[#rows + 1] =
      { key, entry.priority, entry.attempts, time, entry.token, entry.note.reason or "" }
  end
  return rows
end

-- The first key of each priority is its oldest, and so is the first of a group's line.
local function oldest_ready()
  local after, oldest = "-inf", nil
  local function note(key)
    local since = entries.load(key).since
    oldest = math.min(oldest or since, since)
  end
  for _ = 1, HEADS_SEARCHED do
    local first = redis.call("ZRANGEBYSCORE", K.ready, after, "+inf", "WITHSCORES", "LIMIT", 0, 1)
    if not first[1] then
      break
    end
    note(entries.key_of(first[1], "ready"))
    after = "(" .. util.int(tonumber(first[2]))
  end
  for _, turn in ipairs(redis.call("ZRANGE", K.turns, 0, HEADS_SEARCHED - 1)) do
    local line = entries.key_of(turn, "ready")
    note(entries.key_of(util.with_prefix(K.grouped, line, 1)[1], "ready"))
  end
  return oldest
end

local function run(request)
  local depth = { delayed = redis.call("ZCARD", K.delayed) }
  local keys = { delayed = list("delayed", K.delayed, request.limit, {}) }
  for state, zset in pairs(entries.ZSETS) do
    depth[state], keys[state] = entries.depth(state), list(state, zset, request.limit, {})
  end
  list("ready", K.grouped, request.limit - #keys.ready, keys.ready)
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
