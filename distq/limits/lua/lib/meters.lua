-- What each account has spent of its rates lately. A *meter* counts one resource over one interval.
--
--   meters    hash  account -> lines. The first is the end of its back-off, or 0. Each other is a
--                   meter: "<resource> <interval> <total> <paced until> <buckets>"
--   expiries  zset  account -> no later than its record is of no more use
--
-- A bucket is a time and an amount, in hex of a fixed width, and counts until an interval after its
-- time. Up to BUCKETS charges each have their own. Beyond that, those within a hundredth of the
-- interval share one, which has the time of the latest. So a meter never counts too little, its
-- size does not depend on the amounts, and a busy rate gives up to 1% less than it allows.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local log = require("store.lua.lib.log")

local BUCKETS, TIME_WIDTH, WIDTH, MOST = 100, 11, 24, 2 ^ 52 - 1
local EXPIRED_PER_CALL, EXPIRED_PER_NEW = 200, 4

local meters = { RESUMES_FOR_MS = 60000 }
local records, unsaved

call.on_start(function()
  records, unsaved = {}, {}
end)

local function count(meter)
  return #meter.buckets / WIDTH
end

local function time_at(meter, position)
  local before = (position - 1) * WIDTH
  return tonumber(string.sub(meter.buckets, before + 1, before + TIME_WIDTH), 16)
end

local function amount_at(meter, position)
  local last = position * WIDTH
  return tonumber(string.sub(meter.buckets, last - WIDTH + TIME_WIDTH + 1, last), 16)
end

-- The position of the first bucket of this time or later, which may be one past the last.
local function position_of(meter, time)
  local low, high = 1, count(meter) + 1
  if high == 1 or time_at(meter, high - 1) < time then
    return high
  end
  while low < high do
    local middle = math.floor((low + high) / 2)
    if time_at(meter, middle) < time then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

-- Put a bucket at this position, in the place of so many others.
local function splice(meter, position, replaced, time, amount)
  local before = (position - 1) * WIDTH
  meter.buckets = string.sub(meter.buckets, 1, before)
    .. (amount > 0 and string.format("%011x%013x", time, amount) or "")
    .. string.sub(meter.buckets, before + replaced * WIDTH + 1)
end

local function drop_expired(meter)
  local expired, since = 0, call.now - meter.interval
  while expired < count(meter) and time_at(meter, expired + 1) <= since do
    expired = expired + 1
    meter.total = meter.total - amount_at(meter, expired)
  end
  meter.buckets = expired > 0 and string.sub(meter.buckets, expired * WIDTH + 1) or meter.buckets
end

local function decode(text)
  local record = { closed_until = tonumber(string.match(text or "", "^%d+")) or 0, stored = {} }
  local at = text and string.find(text, "\n", 1, true)
  while at do
    -- A pattern that ran through the buckets would take longer than all the rest.
    local resource, interval, total, paced_until, first =
      string.match(text, "^\n(%S+) (%d+) (%d+) ([%d.]+) ()", at)
    at = string.find(text, "\n", at + 1, true)
    record.stored[#record.stored + 1] = first
      and {
        resource = resource,
        interval = tonumber(interval),
        total = tonumber(total),
        paced_until = tonumber(paced_until),
        buckets = string.sub(text, first, at and at - 1),
      }
  end
  record.is_new, record.in_use = not text, {}
  return record
end

function meters.record(name)
  records[name] = records[name] or decode(redis.call("HGET", K.meters, name))
  return records[name]
end

-- `kind` has a `resource` and an `interval`, and a `name` for the two. After a change of interval,
-- a meter begins with what the longest of that resource has.
function meters.of(name, kind)
  local record = meters.record(name)
  if not record.in_use[kind.name] then
    local like = { interval = 0, total = 0, paced_until = 0, buckets = "" }
    for _, each in ipairs(record.stored) do
      local is_better = each.interval == kind.interval
        or (like.interval ~= kind.interval and each.interval > like.interval)
      like = each.resource == kind.resource and is_better and each or like
    end
    record.in_use[kind.name] = {
      interval = kind.interval,
      total = like.total,
      paced_until = like.paced_until,
      buckets = like.buckets,
    }
    drop_expired(record.in_use[kind.name])
  end
  return record.in_use[kind.name]
end

-- The record has changed. It keeps the meters of these `kinds`.
function meters.save(name, kinds)
  for _, kind in ipairs(kinds) do
    meters.of(name, kind)
  end
  unsaved[name] = meters.record(name)
end

function meters.add(meter, time, amount)
  amount = math.min(amount, MOST - meter.total)
  local position, size, width = position_of(meter, time), count(meter), meter.interval / BUCKETS
  meter.total = meter.total + amount
  for near = math.min(position, size), math.max(position - 1, 1), -1 do
    local its = time_at(meter, near)
    if its == time or (size >= BUCKETS and math.floor(its / width) == math.floor(time / width)) then
      return splice(meter, near, 1, math.max(its, time), amount_at(meter, near) + amount)
    end
  end
  splice(meter, position, 0, time, amount)
end

-- Take back some of what was added at that time, if it still counts.
function meters.refund(meter, time, amount)
  local position = position_of(meter, time)
  if time > call.now - meter.interval and position <= count(meter) then
    local its, had = time_at(meter, position), amount_at(meter, position)
    amount = its - time <= meter.interval / BUCKETS and math.min(amount, had) or 0
    meter.total = meter.total - amount
    splice(meter, position, 1, its, had - amount)
  end
end

-- When the total will have fallen by this much. It is nil if there is not so much.
function meters.falls_by(meter, amount)
  for position = 1, amount <= meter.total and count(meter) or 0 do
    amount = amount - amount_at(meter, position)
    if amount <= 0 then
      return time_at(meter, position) + meter.interval
    end
  end
end

local function needed_until(record, its_meters)
  local time = record.closed_until > 0 and record.closed_until + meters.RESUMES_FOR_MS or 0
  for _, meter in pairs(its_meters) do
    local last = count(meter) > 0 and time_at(meter, count(meter)) + meter.interval or 0
    time = math.max(time, last, math.ceil(meter.paced_until))
  end
  return time
end

-- Remove the records of the accounts that have gone quiet. Returns whether more are due.
function meters.expire(most)
  most = most or EXPIRED_PER_CALL
  local due = redis.call("ZRANGEBYSCORE", K.expiries, "-inf", util.int(call.now), "LIMIT", 0, most)
  for _, name in ipairs(due) do
    local record = meters.record(name)
    local time = math.max(needed_until(record, record.stored), needed_until(record, record.in_use))
    if time > call.now or unsaved[name] then
      redis.call("ZADD", K.expiries, util.int(time), name)
    else
      redis.call("ZREM", K.expiries, name)
      redis.call("HDEL", K.meters, name)
      records[name] = nil
      log.note_meters(name)
    end
  end
  return #due == most
end

local function encode(record)
  local is_closed = record.closed_until + meters.RESUMES_FOR_MS > call.now
  local lines = { util.int(is_closed and record.closed_until or 0) }
  for name, meter in pairs(record.in_use) do
    local paced_until = meter.paced_until > 0 and string.format("%.3f", meter.paced_until) or "0"
    lines[#lines + 1] = string.format("%s %d %s ", name, meter.total, paced_until) .. meter.buckets
  end
  return table.concat(lines, "\n")
end

call.on_flush(function()
  local fields, has_new = {}, false
  for name, record in pairs(unsaved) do
    fields[name] = encode(record)
    log.note_meters(name)
    if record.is_new then
      redis.call("ZADD", K.expiries, util.int(needed_until(record, record.in_use)), name)
      record.is_new, has_new = false, true
    end
  end
  util.write_hash(K.meters, fields)
  if has_new then
    meters.expire(EXPIRED_PER_NEW) -- There may never be a leader to do it.
  end
  unsaved = {}
end)

return meters
