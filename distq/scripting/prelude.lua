-- What every script starts with.
--
-- ARGV[1] is the request, as JSON. Further arguments are opaque blobs, which the request names
-- by number. The reply is a list: the script's result as JSON, then the blobs that it attached.
-- `K.name` is the Redis key of that name; the loader passes in KEYS each one a script mentions.
--
--   meta   hash  the format version, counters and other single values
--   calls  hash  caller -> "<its last call's number> <when> <the reply>"
local FORMAT = "1"
local REMEMBER_MS = "300000" -- A number costs more as a command's argument than text does.

local request = cjson.decode(ARGV[1])

local server_time = redis.call("TIME")
local server_now = server_time[1] * 1000 + math.floor(server_time[2] / 1000)
local now = request.now or server_now

-- Lua's own conversion keeps only 14 digits.
local function int(number)
  return string.format("%d", number)
end

local function read_hash(key)
  local fields, flat = {}, redis.call("HGETALL", key)
  for i = 1, #flat, 2 do
    fields[flat[i]] = flat[i + 1]
  end
  return fields
end

local meta, meta_changes = read_hash(K.meta), {}
if meta.format and meta.format ~= FORMAT and tonumber(meta.format) > tonumber(FORMAT) then
  return redis.error_reply("DISTQ_FORMAT " .. meta.format)
end

local function meta_number(field)
  return tonumber(meta[field]) or 0
end

-- Written once, when the script ends.
local function set_meta(field, value)
  meta[field], meta_changes[field] = value, true
end

local function write_meta()
  local flat = {}
  for field in pairs(meta_changes) do
    flat[#flat + 1] = field
    flat[#flat + 1] = type(meta[field]) == "number" and int(meta[field]) or meta[field]
  end
  if #flat > 0 then
    redis.call("HSET", K.meta, "format", FORMAT, unpack(flat))
  end
end

-- What follows `prefix` in the members of a text-ordered zset that start with it. No UTF-8 text
-- has the byte 255.
local function with_prefix(zset, prefix, limit)
  local from, to = "[" .. prefix, "(" .. prefix .. "\255"
  local members = redis.call("ZRANGEBYLEX", zset, from, to, "LIMIT", 0, limit or -1)
  for i, member in ipairs(members) do
    members[i] = string.sub(member, #prefix + 1)
  end
  return members
end

local function extra_key(number)
  return KEYS[FIXED_KEYS + number]
end

local function blob(number)
  return ARGV[number + 2]
end

local reply = { "" }

local function attach(value)
  reply[#reply + 1] = value or ""
end

-- Leave one token on a list that somebody may be blocked on.
local rung = {}

local function ring(list)
  if not rung[list] and redis.call("LLEN", list) == 0 then
    redis.call("RPUSH", list, "1")
  end
  rung[list] = true
end

local function remember(call, result)
  local entry = string.format("%d %d ", call.number, server_now) .. result
  if redis.call("HSET", K.calls, call.caller, entry) == 1 then
    -- Each new caller clears out a few that went silent, which bounds the hash.
    local sample = redis.call("HRANDFIELD", K.calls, 4, "WITHVALUES")
    for i = 1, #sample, 2 do
      if tonumber(string.match(sample[i + 1], "^%d+ (%d+)")) < server_now - REMEMBER_MS then
        redis.call("HDEL", K.calls, sample[i])
      end
    end
  end
  redis.call("PEXPIRE", K.calls, REMEMBER_MS)
end

-- Functions that write what the script has gathered, when it ends.
local finishers = { write_meta }

-- A full Redis judges a script by its first write, so no script is stopped half-way. These two
-- writes change nothing, but the first is always let through, and the second never.
local function carry_on_when_full()
  redis.call("HDEL", K.meta, "")
end

local function stop_when_full()
  redis.call("HSETNX", K.meta, "format", FORMAT)
end

local function first_reply(call)
  local last = redis.call("HGET", K.calls, call.caller)
  local number, rest = string.match(last or "0 0 ", "^(%d+) %d+ ()")
  return tonumber(number) >= call.number and string.sub(last, rest)
end

-- Run the script's body. A numbered call that comes again gets its first reply instead.
local function run(body)
  local call = request.call
  reply[1] = call and first_reply(call) or false
  if not reply[1] then
    if EFFECT == "adds" then
      stop_when_full()
    elseif EFFECT == "moves" then
      carry_on_when_full()
    end
    reply[1] = cjson.encode(body() or {})
    for _, finish in ipairs(finishers) do
      finish()
    end
    if call then
      remember(call, reply[1])
    end
  end
  -- The WAIT that follows covers only what precedes its own connection's last write.
  if request.safe then
    carry_on_when_full()
    redis.call("HINCRBY", K.meta, "waits", 1)
  end
  return reply
end
