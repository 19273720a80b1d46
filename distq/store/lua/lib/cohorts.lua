-- The room of a share, which depends on what its cohort lends. quota/cohorts.py has the twin.
--
--   cohorts  hash  a share's account -> its part in its cohort, and a cohort -> the sum of those,
--                  as JSON: amounts, named "<column> <resource>". The columns are `lent`, `listed`
--                  (1 for each share that lists it), `taken` (the usage beyond what a share keeps
--                  to itself) and `reclaimers`. A part also has "cohort".
--
-- A share's `quota` is {cohort, nominal, lends, reclaims, allows_unlisted}. Its part is worked out
-- anew whenever it changes, so a repair of its usage also repairs its cohort.
local K = require("keys")
local call = require("redis.lua.lib.call")
local amounts = require("store.lua.lib.amounts")

local add, exceeds = amounts.add, amounts.exceeds
local NOTHING, UNCOUNTED_PODS = {}, "pods@"

local cohorts = {}
local records, unsaved, outdated = {}, {}, {}

local function record(field)
  records[field] = records[field] or cjson.decode(redis.call("HGET", K.cohorts, field) or "{}")
  return records[field]
end

local function keeps(quota, name)
  return add(quota.nominal[name] or "0", quota.lends[name] or "0", -1)
end

local function part_of(account)
  local quota = account.quota
  if not quota then
    return {}
  end
  local part = { cohort = quota.cohort, reclaimers = quota.reclaims and "1" or nil }
  for name, amount in pairs(quota.lends) do
    part["lent " .. name], part["listed " .. name] = amount, "1"
  end
  for name, used in pairs(account.used) do
    part["taken " .. name] = add(used, keeps(quota, name), -1)
  end
  return part
end

-- Add to the cohort's sums those of a part's amounts that the other part does not have too.
local function move(part, other, sign)
  local sums, is_same = part.cohort and record(part.cohort), part.cohort == other.cohort
  for name, amount in pairs(part) do
    if name ~= "cohort" and not (is_same and other[name] == amount) then
      local sum = add(sums[name] or "0", amount, sign)
      sums[name], unsaved[part.cohort] = sum ~= "0" and sum or nil, true
    end
  end
end

local function update(cohort)
  for name, account in pairs(outdated) do
    local old = record(name)
    if not cohort or old.cohort == cohort or (account.quota or NOTHING).cohort == cohort then
      local new = part_of(account)
      move(old, new, -1)
      move(new, old, 1)
      records[name], unsaved[name], outdated[name] = new, true, nil
    end
  end
end

-- Raises unless what was read from Redis is a quota.
function cohorts.checked(quota)
  assert(amounts.checked(quota.nominal) and amounts.checked(quota.lends) and quota.cohort .. "")
  return quota
end

-- A share's usage or quota has changed.
function cohorts.note(account)
  outdated[account.name] = account
end

-- What the room that is `kept` for others would take of the cohort's.
local function taken_by(kept, cohort, name, account_named)
  local total = "0"
  for other, more in pairs(kept) do
    local account = more[name] and account_named(other)
    if account and account.quota and account.quota.cohort == cohort then
      local own, used = keeps(account.quota, name), account.used[name] or "0"
      local after = add(add(used, more[name]), own, -1)
      total = add(total, add(after, add(used, own, -1), -1))
    end
  end
  return total
end

local function is_limited(quota, sums, name)
  return quota.nominal[name]
    or (name ~= UNCOUNTED_PODS and (sums["listed " .. name] or not quota.allows_unlisted))
end

-- Whether a share has room for what is `wanted`. The ledger has checked its borrowing limits.
function cohorts.has_room(account, wanted, kept, account_named)
  local quota, own = account.quota, kept[account.name] or NOTHING
  update(quota.cohort)
  local sums = record(quota.cohort)
  for name, amount in pairs(wanted) do
    local used = own[name] and add(own[name], account.used[name] or "0") or account.used[name]
    local unpreemptible = string.match(name, "^(.*)!$")
    if unpreemptible then
      local may_be_reclaimed = exceeds(sums.reclaimers or "0", quota.reclaims and "1" or "0")
        and is_limited(quota, sums, unpreemptible)
      local after = add(used or "0", amount)
      if may_be_reclaimed and exceeds(after, quota.nominal[unpreemptible] or "0") then
        return false
      end
    elseif is_limited(quota, sums, name) then
      local taken = add(sums["taken " .. name] or "0", amount)
      if next(kept) then
        taken = add(taken, taken_by(kept, quota.cohort, name, account_named))
      end
      local there_is = add(add(keeps(quota, name), used or "0", -1), sums["lent " .. name] or "0")
      if exceeds(taken, there_is) or not (quota.nominal[name] or quota.allows_unlisted) then
        return false
      end
    end
  end
  return true
end

call.on_flush(function()
  update()
  for field in pairs(unsaved) do
    if next(records[field]) then
      redis.call("HSET", K.cohorts, field, cjson.encode(records[field]))
    else
      redis.call("HDEL", K.cohorts, field)
    end
    unsaved[field] = nil
  end
end)

return cohorts
