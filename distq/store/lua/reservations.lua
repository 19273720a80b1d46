-- Room reserved on a cluster that reports its own usage, until a status can have included it.
--
-- A new status takes over as much of the reservations, oldest first, as the usage that it reports
-- has grown by. It also ends those that are older than the status lag, whatever it reports.
--
--   reservations  zset  "cluster time key", in text order: oldest first
--   reports       hash  cluster -> {grown, at, after}, while a status is being worked through
--
-- A claim has `reserved` (charges) and `reserved_at` ({cluster: ms}).
-- include store/lua/line.lua
local STATUS_LAG = tonumber(meta.status_lag) or 60000
local RESERVATIONS_PER_CALL = 300

local function reservation_member(cluster, key, claim)
  return cluster .. " " .. tick_text(claim.reserved_at[cluster]) .. " " .. key
end

local function reserve(key, claim, cluster, amounts)
  if claim.reserved[cluster] then
    redis.call("ZREM", K.reservations, reservation_member(cluster, key, claim))
  end
  claim.reserved[cluster], claim.reserved_at[cluster] = claim.reserved[cluster] or {}, now
  add_amounts(claim.reserved[cluster], amounts, 1)
  book("reserved", { [cluster] = amounts }, 1)
  redis.call("ZADD", K.reservations, 0, reservation_member(cluster, key, claim))
end

-- Give back up to `most`, or without it everything. Returns what was given back.
local function unreserve(key, claim, cluster, most)
  local reserved, freed = claim.reserved[cluster] or {}, {}
  for resource, amount in pairs(reserved) do
    local limit = not most and amount or most[resource]
    freed[resource] = limit and (exceeds(amount, limit) and limit or amount)
  end
  if next(freed) then
    add_amounts(reserved, freed, -1)
    book("reserved", { [cluster] = freed }, -1)
    if not next(reserved) then
      redis.call("ZREM", K.reservations, reservation_member(cluster, key, claim))
      claim.reserved[cluster], claim.reserved_at[cluster] = nil, nil
    end
    open_accounts({ [cluster] = freed })
  end
  return freed
end

local function note_report(cluster, grown)
  local earlier = cjson.decode(redis.call("HGET", K.reports, cluster) or "{}")
  add_amounts(grown, earlier.grown or {}, 1)
  redis.call("HSET", K.reports, cluster, cjson.encode({ grown = or_nil(grown), at = now, after = "" }))
end

-- Take one step through a report. Returns false once it is used up.
local function absorb_next(cluster, report)
  local from, to = "(" .. cluster .. " " .. report.after, "(" .. cluster .. " \255"
  local member = redis.call("ZRANGEBYLEX", K.reservations, from, to, "LIMIT", 0, 1)[1]
  local key = member and string.match(member, "%S+$")
  local claim = key and load_claim(key)
  local age = claim and report.at - claim.reserved_at[cluster]
  if not age or age < 0 or (age < STATUS_LAG and not next(report.grown)) then
    return false
  end
  report.after = string.sub(member, #cluster + 2)
  add_amounts(report.grown, unreserve(key, claim, cluster, age < STATUS_LAG and report.grown), -1)
  save_claim(key, claim)
  return true
end

-- Work through the noted reports. Returns whether some are left, which the leader carries on.
local function absorb_reports()
  local steps_left = RESERVATIONS_PER_CALL
  for cluster, text in pairs(read_hash(K.reports)) do
    local report = cjson.decode(text)
    report.grown = report.grown or {}
    while absorb_next(cluster, report) do
      steps_left = steps_left - 1
      if steps_left == 0 then
        redis.call("HSET", K.reports, cluster, cjson.encode(report))
        wake_leader_by(now)
        return true
      end
    end
    redis.call("HDEL", K.reports, cluster)
  end
  return false
end
