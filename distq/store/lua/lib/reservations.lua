-- Capacity reserved on a cluster that reports its own usage, until a status can have included it.
--
-- A new status takes over as much of the reservations, oldest first, as the usage that it reports
-- has grown by. Those that are older than the status lag end, whether or not a status comes.
--
--   reservations  zset  "cluster time key", in text order: oldest first
--   reports       hash  cluster -> {grown, at, after}, while a status is being worked through
--
-- An allocation has `reserved` (charges) and `reserved_at` ({cluster: ms}).
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local bell = require("queue.lua.lib.bell")
local amounts = require("limits.lua.lib.amounts")
local ledger = require("limits.lua.lib.ledger")
local allocations = require("store.lua.lib.allocations")
local room = require("waiting.lua.lib.room")

local RESERVATIONS_PER_CALL = 300
local CLUSTERS_PER_SWEEP, SWEEP_EVERY_MS = 300, 500

local reservations = {}

function reservations.member(cluster, key, allocation)
  return cluster .. " " .. util.sortable(allocation.reserved_at[cluster]) .. " " .. key
end

function reservations.reserve(key, allocation, cluster, more)
  local reserved = allocation.reserved[cluster]
  if reserved then
    redis.call("ZREM", K.reservations, reservations.member(cluster, key, allocation))
  end
  allocation.reserved[cluster], allocation.reserved_at[cluster] = reserved or {}, call.now
  amounts.add_all(allocation.reserved[cluster], more, 1)
  ledger.add_usage("reserved", { [cluster] = more }, 1)
  redis.call("ZADD", K.reservations, 0, reservations.member(cluster, key, allocation))
end

-- List new reservations, which `reservers` gives as {cluster: positions among `keys`}.
function reservations.list_all(keys, reservers)
  local members, n = {}, 0
  for cluster, positions in pairs(reservers) do
    local start = cluster .. " " .. util.sortable(call.now) .. " "
    for _, position in ipairs(positions) do
      members[n + 1], members[n + 2], n = "0", start .. keys[position], n + 2
    end
  end
  util.call_with_all("ZADD", K.reservations, members)
end

-- Give back up to `most`, or without it everything. Returns what was given back.
function reservations.unreserve(key, allocation, cluster, most)
  local reserved, freed = allocation.reserved[cluster] or {}, {}
  for resource, amount in pairs(reserved) do
    local limit = not most and amount or most[resource]
    freed[resource] = limit and (amounts.exceeds(amount, limit) and limit or amount)
  end
  if next(freed) then
    amounts.add_all(reserved, freed, -1)
    ledger.add_usage("reserved", { [cluster] = freed }, -1)
    if not next(reserved) then
      redis.call("ZREM", K.reservations, reservations.member(cluster, key, allocation))
      allocation.reserved[cluster], allocation.reserved_at[cluster] = nil, nil
    end
    room.freed({ [cluster] = freed })
  end
  return freed
end

-- The cluster has a new status, whose usage has `grown` by this much.
function reservations.note_report(cluster, grown)
  local earlier = cjson.decode(redis.call("HGET", K.reports, cluster) or "{}")
  amounts.add_all(grown, earlier.grown or {}, 1)
  local report = { grown = util.or_nil(grown), at = call.now, after = "" }
  redis.call("HSET", K.reports, cluster, cjson.encode(report))
end

local function is_recent(age)
  return age < (tonumber(meta.fields.status_lag) or 60000)
end

-- Look at the oldest reservations of the next few clusters. One that is due to end gets a report.
function reservations.sweep()
  if math.abs(call.now - meta.number("swept_at")) < SWEEP_EVERY_MS then
    return
  end
  local after = meta.fields.swept or ""
  for looked = 1, CLUSTERS_PER_SWEEP do
    local from = "(" .. after .. " \255"
    local member = redis.call("ZRANGEBYLEX", K.reservations, from, "+", "LIMIT", 0, 1)[1]
    if not member and looked == 1 and after == "" then
      return
    end
    local cluster, time = string.match(member or "", "^(%S+) (%x+)")
    after = cluster or ""
    if not member then
      break
    elseif not is_recent(call.now - tonumber(time, 16)) then
      reservations.note_report(cluster, {})
    end
  end
  meta.set("swept", after)
  meta.set("swept_at", call.now)
end

-- Take one step through a report. Returns false once it is used up.
local function absorb_next(cluster, report)
  local from, to = "(" .. cluster .. " " .. report.after, "(" .. cluster .. " \255"
  local member = redis.call("ZRANGEBYLEX", K.reservations, from, to, "LIMIT", 0, 1)[1]
  if not member then
    return false
  end
  local time, key = string.match(member, "(%x+) (%S+)$")
  local age = report.at - tonumber(time, 16)
  if age < 0 or (is_recent(age) and not next(report.grown)) then
    return false
  end
  report.after = string.sub(member, #cluster + 2)
  local allocation = allocations.load(key)
  local freed = reservations.unreserve(key, allocation, cluster, is_recent(age) and report.grown)
  if next(freed) then
    amounts.add_all(report.grown, freed, -1)
    allocations.save(key, allocation)
  end
  return true
end

-- Work through the noted reports. Returns whether some are left, which the leader carries on.
function reservations.absorb_reports()
  local steps_left = RESERVATIONS_PER_CALL
  for cluster, text in pairs(util.read_hash(K.reports)) do
    local report = cjson.decode(text)
    report.grown = report.grown or {}
    while absorb_next(cluster, report) do
      steps_left = steps_left - 1
      if steps_left == 0 then
        redis.call("HSET", K.reports, cluster, cjson.encode(report))
        bell.ring_by(call.now)
        return true
      end
    end
    redis.call("HDEL", K.reports, cluster)
  end
  return false
end

return reservations
