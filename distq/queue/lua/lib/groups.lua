-- The ready keys that have a group. The groups of one score take turns, and the keys that have no
-- group take theirs as one more. A group's keys of one score are its line.
--
--   grouped  zset  line .. arrival .. key, in text order. These keys are not in `ready`.
--   turns    zset  sequence .. line, with the line's score: the lines in the order of their turns
--   turn_of  hash  line -> its sequence in `turns`
local K = require("keys")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")

local WIDTH = entries.SEQUENCE_WIDTH

local groups = {}

local function line_of(entry)
  local score = util.int(entries.score(entry.priority, entry.lane))
  return entries.name_prefix(entry.group .. " " .. score)
end

function groups.member(key, entry)
  return line_of(entry) .. util.sortable(entry.arrival) .. key
end

function groups.key_of(member)
  local length, start = string.match(member, "^(%d+):()")
  return string.sub(member, start + length + WIDTH)
end

function groups.has_turn(entry)
  local sequence = redis.call("HGET", K.turn_of, line_of(entry))
  return sequence and redis.call("ZSCORE", K.turns, sequence .. line_of(entry))
end

function groups.add(key, entry, score)
  local line, sequence = line_of(entry), util.sortable(entry.arrival)
  redis.call("ZADD", K.grouped, 0, line .. sequence .. key)
  if redis.call("HSETNX", K.turn_of, line, sequence) == 1 then
    redis.call("ZADD", K.turns, util.int(score), sequence .. line)
    meta.set("has_groups", "1")
  end
end

function groups.remove(key, entry)
  local line = line_of(entry)
  redis.call("ZREM", K.grouped, groups.member(key, entry))
  if not util.with_prefix(K.grouped, line, 1)[1] then
    redis.call("ZREM", K.turns, (redis.call("HGET", K.turn_of, line) or "") .. line)
    redis.call("HDEL", K.turn_of, line)
  end
end

-- The key whose turn it is, if any, and a function that takes it out.
function groups.next()
  local turn = redis.call("ZRANGE", K.turns, "0", "0", "WITHSCORES")
  local loose = redis.call("ZRANGE", K.ready, "0", "0", "WITHSCORES")
  local lead = turn[1] and loose[1] and turn[2] - loose[2] or 1
  if lead == 0 then
    local arrival = tonumber(string.sub(loose[1], 1, WIDTH), 16)
    local loose_turn = math.max(arrival, meta.number("loose_turn"))
    lead = tonumber(string.sub(turn[1], 1, WIDTH), 16) - loose_turn
  end
  if loose[1] and lead > 0 then
    return string.sub(loose[1], WIDTH + 1),
      function()
        redis.call("ZREM", K.ready, loose[1])
        if turn[1] and turn[2] - loose[2] == 0 then
          meta.set("loose_turn", meta.next_sequence())
        end
      end
  elseif turn[1] then
    local line = string.sub(turn[1], WIDTH + 1)
    local front = util.with_prefix(K.grouped, line, 2)
    return string.sub(front[1], WIDTH + 1),
      function()
        redis.call("ZREM", K.grouped, line .. front[1])
        redis.call("ZREM", K.turns, turn[1])
        if front[2] then
          local sequence = util.sortable(meta.next_sequence())
          redis.call("ZADD", K.turns, util.int(turn[2] + 0), sequence .. line)
          redis.call("HSET", K.turn_of, line, sequence)
        else
          redis.call("HDEL", K.turn_of, line)
        end
      end
  end
end

return groups
