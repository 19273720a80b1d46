-- The records of the tasks that have ended most recently. Each has a number, and they have no gaps
-- from the first to the last. The latest failures stay beyond that, so that many successes do not
-- push them out.
--
--   history        hash  number -> a record, as JSON: see `Record` in records.py
--   history_index  zset  "<term>\255<number>", in text order. A record's terms are its key's name,
--                        each of its labels, and whether it has failed
--   meta           hash  history_first, history_last
local K = require("keys")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")

local KEY, OUTCOME, LABELS, COST = 1, 2, 4, 9
local DEFAULT_SIZE, FAILURES_KEPT, DROPPED_PER_CALL = 20000, 1000, 100
local NOTHING = {}

-- No UTF-8 text has the byte 255.
local records = { FAILED = "f\255" }

function records.name_term(key)
  return "k" .. string.match(key, "[^/]*$") .. "\255"
end

function records.label_term(label, value)
  return "l" .. label .. "\255" .. value .. "\255"
end

local function members_of(record, number)
  local members = { records.name_term(record[KEY]) .. number }
  for label, value in pairs(type(record[LABELS]) == "table" and record[LABELS] or NOTHING) do
    members[#members + 1] = records.label_term(label, value) .. number
  end
  members[#members + 1] = record[OUTCOME] == "failed" and records.FAILED .. number or nil
  return members
end

function records.count(term)
  return redis.call("ZLEXCOUNT", K.history_index, "(" .. term, "(" .. term .. "g")
end

-- The numbers of the latest records that have a term, and come `before` a number.
function records.latest(term, before, count)
  local from, to = "(" .. term .. (before or "g"), "(" .. term
  local numbers = redis.call("ZREVRANGEBYLEX", K.history_index, from, to, "LIMIT", 0, count)
  for i, member in ipairs(numbers) do
    numbers[i] = string.sub(member, #term + 1)
  end
  return numbers
end

local function load(number)
  local decodes, record = pcall(cjson.decode, redis.call("HGET", K.history, number) or "")
  return decodes and type(record) == "table" and record[KEY] and record or nil
end

local function drop(number, record)
  redis.call("HDEL", K.history, number)
  if record then
    util.call_with_all("ZREM", K.history_index, members_of(record, number))
  end
end

-- Returns whether there are still too many.
function records.trim()
  local last_dropped = meta.number("history_last")
    - (tonumber(meta.fields.history_size) or DEFAULT_SIZE)
  local first = tonumber(meta.fields.history_first) or 1
  for at = first, math.min(last_dropped, first + DROPPED_PER_CALL - 1) do
    local number = util.sortable(at)
    local record = load(number)
    local has_failed = record and record[OUTCOME] == "failed"
    if not has_failed or records.count(records.FAILED) > FAILURES_KEPT then
      drop(number, record)
    end
    meta.set("history_first", at + 1)
  end
  return first + DROPPED_PER_CALL <= last_dropped
end

local function drop_oldest_failure()
  local number = util.with_prefix(K.history_index, records.FAILED, 1)[1]
  if tonumber(number, 16) < meta.number("history_first") then
    drop(number, load(number))
    redis.call("ZREM", K.history_index, records.FAILED .. number)
  end
end

function records.add(record)
  local has_failed = record[OUTCOME] == "failed"
  if meta.fields.history_size == "0" and not has_failed then
    return
  end
  meta.set("history_last", meta.number("history_last") + 1)
  local number, scored = util.sortable(meta.fields.history_last), {}
  for i, member in ipairs(members_of(record, number)) do
    scored[2 * i - 1], scored[2 * i] = "0", member
  end
  redis.call("HSET", K.history, number, cjson.encode(record))
  util.call_with_all("ZADD", K.history_index, scored)
  if has_failed and records.count(records.FAILED) > FAILURES_KEPT then
    drop_oldest_failure()
  end
  records.trim()
end

-- The latest record of a key, and its number.
function records.latest_of(key)
  for _, number in ipairs(records.latest(records.name_term(key), nil, 20)) do
    local record = load(number)
    if record and record[KEY] == key then
      return record, number
    end
  end
end

function records.set_cost(key, cost)
  local record, number = records.latest_of(key)
  if record then
    record[COST] = cost
    redis.call("HSET", K.history, number, cjson.encode(record))
  end
end

return records
