-- The recent admissions to accounts that have a rate. They are never refunded or recounted.
--
--   admissions  zset  "account time sequence", in text order
--   expiries    zset  account -> when all of its admissions are too old to count
--
-- The log carries each one, and each removal, so that a snapshot has exactly the same.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")
local log = require("store.lua.lib.log")

local REMOVED_PER_STEP = 1000

local admissions = {}

-- The bound between the admissions up to this time and the later ones.
local function after(name, time)
  return "(" .. name .. " " .. entries.sortable(math.max(time + 1, 0))
end

local function last_of(name)
  return "(" .. name .. " \255"
end

function admissions.count(name, since)
  return redis.call("ZLEXCOUNT", K.admissions, after(name, since), last_of(name))
end

-- The time of the first one after `since`, if any.
function admissions.first(name, since)
  local from, to = after(name, since), last_of(name)
  local member = redis.call("ZRANGEBYLEX", K.admissions, from, to, "LIMIT", 0, 1)[1]
  return member and tonumber(string.match(member, "(%x+) %x+$"), 16)
end

-- Remove some of those that are `keep` ms old. Returns how many.
function admissions.expire(name, keep)
  local from, to = "(" .. name .. " ", after(name, call.now - keep)
  local old = redis.call("ZRANGEBYLEX", K.admissions, from, to, "LIMIT", 0, REMOVED_PER_STEP)
  if old[1] then
    redis.call("ZREM", K.admissions, unpack(old))
    log.note("expired", old[#old])
  end
  return #old
end

function admissions.add(name, keep)
  admissions.expire(name, keep)
  local time, sequence = entries.sortable(call.now), entries.sortable(entries.next_sequence())
  local member = name .. " " .. time .. " " .. sequence
  redis.call("ZADD", K.admissions, 0, member)
  redis.call("ZADD", K.expiries, util.int(call.now + keep), name)
  log.note("admitted", member)
end

return admissions
