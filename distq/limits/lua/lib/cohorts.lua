-- The trees of cohorts, with what is lent and taken in each. limits/cohort.py has the twin.
--
--   cohorts  hash  a share's account -> its *part* in its cohort
--                  a cohort -> the sums of its children's parts, with its own `quota` and `part`
--                  a flavor -> the set of the shares that list it
--
-- All are JSON. A part has its "cohort", and amounts named "<column> <resource>". The columns are
-- `lent`, `taken` (the usage beyond what the child keeps to itself), `listed` (how many quotas of
-- the resource there are, in any flavor), `reclaimers` and `cohorts`. A cohort's quota is
-- {parent, nominal, lending_limits, borrowing_limits}.
local K = require("keys")
local call = require("redis.lua.lib.call")
local amounts = require("limits.lua.lib.amounts")

local add, exceeds = amounts.add, amounts.exceeds
local NOTHING = {}
local NO_QUOTA = { nominal = NOTHING, lending_limits = NOTHING, borrowing_limits = NOTHING }

local cohorts = {}
local records, unsaved

call.on_start(function()
  records, unsaved = {}, {}
end)

function cohorts.record(field)
  records[field] = records[field] or cjson.decode(redis.call("HGET", K.cohorts, field) or "{}")
  return records[field]
end

function cohorts.set_record(field, record)
  records[field], unsaved[field] = record, true
end

local record = cohorts.record

local function quota_of(sums)
  return sums.quota or NO_QUOTA
end

-- Iterates over a cohort and those above it, with their sums. A circle is gone round once.
function cohorts.path(cohort)
  local seen = {}
  return function()
    local name = cohort
    if name and not seen[name] then
      seen[name], cohort = true, quota_of(record(name)).parent
      return name, record(name)
    end
  end
end

function cohorts.root(cohort)
  local root
  for _, sums in cohorts.path(cohort) do
    root = sums
  end
  return root
end

function cohorts.is_flat(cohort)
  return not (record(cohort).cohorts or quota_of(record(cohort)).parent)
end

-- A cohort's own quota with what its children lend, and how much of that it keeps.
function cohorts.total(sums, name)
  local quota = quota_of(sums)
  local total = add(quota.nominal[name] or "0", sums["lent " .. name] or "0")
  return total, quota.lending_limits[name] and add(total, quota.lending_limits[name], -1) or "0"
end

function cohorts.listed(name)
  return "listed " .. string.match(name, "^[^@]*")
end

local function part_of(cohort)
  local sums, last = record(cohort), nil
  local quota = quota_of(sums)
  for name in cohorts.path(cohort) do
    last = name
  end
  local part = { cohort = quota.parent }
  if not quota.parent or quota_of(record(last)).parent == cohort then
    return part -- In a circle nothing is admitted, and nothing must be lent round and round.
  end
  local names = {}
  for field, amount in pairs(sums) do
    local column, name = string.match(field, "^(%a+) (.*)")
    if column == "lent" or column == "taken" then
      names[name] = true
    elseif column or field == "reclaimers" then
      part[field] = amount
    end
  end
  for name in pairs(quota.nominal) do
    names[name] = true
  end
  for name in pairs(names) do
    local total, keeps = cohorts.total(sums, name)
    part["lent " .. name] = add(total, keeps, -1)
    part["taken " .. name] = add(sums["taken " .. name] or "0", keeps, -1)
  end
  part.cohorts = "1"
  return part
end

local function add_to_sums(cohort, name, old, new, changed)
  local sums = record(cohort)
  local sum = add(add(sums[name] or "0", old or "0", -1), new or "0")
  sums[name], unsaved[cohort], changed[cohort] = sum ~= "0" and sum or nil, true, true
end

local function renew_part(cohort)
  local sums = record(cohort)
  if sums.part or quota_of(sums).parent then
    local old, new = sums.part or NOTHING, part_of(cohort)
    sums.part, unsaved[cohort] = next(new) and new or nil, true
    cohorts.replace(old, new)
  end
end

-- In the sums of the cohorts above, one part takes the place of another.
function cohorts.replace(old, new)
  local is_same, changed = old.cohort == new.cohort, {}
  for name, amount in pairs(old) do
    if name ~= "cohort" and not (is_same and new[name]) then
      add_to_sums(old.cohort, name, amount, nil, changed)
    end
  end
  for name, amount in pairs(new) do
    local before = is_same and old[name]
    if name ~= "cohort" and before ~= amount then
      add_to_sums(new.cohort, name, before, amount, changed)
    end
  end
  for cohort in pairs(changed) do
    renew_part(cohort)
  end
end

-- An empty `quota` is that of a deleted cohort.
function cohorts.set_quota(cohort, quota)
  local sums = record(cohort)
  local earlier = quota_of(sums)
  for name in pairs(earlier.nominal) do
    add_to_sums(cohort, cohorts.listed(name), "1", nil, {})
  end
  sums.quota, unsaved[cohort] = next(quota) and quota or nil, true
  for name in pairs(quota_of(sums).nominal) do
    add_to_sums(cohort, cohorts.listed(name), nil, "1", {})
  end
  renew_part(cohort)
  for above in cohorts.path(earlier.parent) do -- A circle may have been broken.
    renew_part(above)
  end
end

-- Adds to `more`, by cohort, the usage that comes of a child of `cohort` taking `amount` more.
function cohorts.carry(more, cohort, name, amount)
  for each, sums in cohorts.path(cohort) do
    local _, keeps = cohorts.total(sums, name)
    local before = add(sums["taken " .. name] or "0", more[each] or "0")
    more[each] = add(more[each] or "0", amount)
    amount = add(add(add(before, amount), keeps, -1), add(before, keeps, -1), -1)
  end
end

-- Whether a child of `cohort` can have `amount`, with `own` unused of the quota that it keeps.
function cohorts.has_room(cohort, name, amount, own, more)
  for each, sums in cohorts.path(cohort) do
    local quota, used = quota_of(sums), add(sums["taken " .. name] or "0", more[each] or "0")
    local total, keeps = cohorts.total(sums, name)
    local may_borrow = not quota.parent and "0" or quota.borrowing_limits[name]
    if may_borrow and exceeds(add(used, amount), add(add(total, may_borrow), own)) then
      return false
    elseif not quota.parent then
      return true
    end
    own = add(own, add(keeps, used, -1))
  end
  return false
end

function cohorts.save()
  for field in pairs(unsaved) do
    if next(records[field]) then
      redis.call("HSET", K.cohorts, field, cjson.encode(records[field]))
    else
      redis.call("HDEL", K.cohorts, field)
    end
    unsaved[field] = nil
  end
end

return cohorts
