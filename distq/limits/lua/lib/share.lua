-- The room of a share, which depends on what its cohort lends. limits/share.py has the twin.
--
-- A share's `quota` is {cohort, nominal, lends, flavors, reclaims, allows_unlisted}. Its part in
-- its cohort is worked out anew whenever it changes, so a repair of its usage repairs that too.
--
-- A share that admits by usage is also charged a *gauge* for each LocalQueue, named "~<its key>".
-- Its record among the cohorts is {held, since}, and each change adds to its past usage.
local K = require("keys")
local call = require("redis.lua.lib.call")
local amounts = require("limits.lua.lib.amounts")
local cohorts = require("limits.lua.lib.cohorts")
local past_usage = require("limits.lua.lib.past_usage")

local add, exceeds, record = amounts.add, amounts.exceeds, cohorts.record
local NOTHING, UNCOUNTED_PODS, FLAVOR = {}, "pods@", "ResourceFlavor/"

local share = {}
local outdated, exists
-- For each flat cohort and resource, a little less than is surely idle. Rounded numbers settle all
-- but the close cases, and the exact sums are brought up to date only for those.
local idle

call.on_start(function()
  outdated, exists, idle = {}, {}, {}
end)

-- A share that lacks a flavor admits nothing, and so it lends and reclaims nothing.
local function is_whole(quota)
  for _, flavor in ipairs(quota.flavors or NOTHING) do
    exists[flavor] = exists[flavor] or redis.call("HEXISTS", K.objects, FLAVOR .. flavor)
    if exists[flavor] == 0 then
      return false
    end
  end
  return true
end

local function keeps(quota, name)
  local nominal, lends = quota.nominal[name], is_whole(quota) and quota.lends[name] or nil
  return nominal == lends and "0" or add(nominal or "0", lends or "0", -1)
end

local function part_of(account)
  local quota = account.quota
  if not quota then
    return {}
  end
  local part, whole = { cohort = quota.cohort }, is_whole(quota)
  part.reclaimers = whole and quota.reclaims and "1" or nil
  for name, amount in pairs(quota.lends) do
    part["lent " .. name], part[cohorts.listed(name)] = whole and amount or nil, "1"
  end
  for name, used in pairs(account.used) do
    part["taken " .. name] = add(used, keeps(quota, name), -1)
  end
  return part
end

local function used_since_change(gauge)
  local last = record(gauge)
  return last.held and last.held / 1000 * past_usage.since(last.since) or 0
end

function share.past_usage(gauge)
  return past_usage.of(gauge) + used_since_change(gauge)
end

local function read_gauges(part, old, new)
  for field in pairs(part) do
    local gauge = string.match(field, "^taken (~.*)")
    if gauge and old[field] ~= new[field] then
      local used, held = used_since_change(gauge), record(gauge).held or "0"
      if used > 0 then
        past_usage.add(gauge, used)
      end
      held = add(add(held, old[field] or "0", -1), new[field] or "0")
      cohorts.set_record(gauge, held ~= "0" and { held = held, since = call.now } or {})
      old[field] = new[field]
    end
  end
end

local function update(cohort)
  for name, account in pairs(outdated) do
    local old = record(name)
    if not cohort or old.cohort == cohort or (account.quota or NOTHING).cohort == cohort then
      local new = part_of(account)
      cohorts.replace(old, new)
      read_gauges(new, old, new)
      read_gauges(old, old, new)
      cohorts.set_record(name, new)
      outdated[name] = nil
    end
  end
end

-- Raises unless what was read from Redis is a quota.
function share.checked(quota)
  assert(amounts.checked(quota.nominal) and amounts.checked(quota.lends) and quota.cohort .. "")
  return quota
end

local function list_under_flavors(name, quota, is_listed)
  for _, flavor in ipairs((quota or NOTHING).flavors or NOTHING) do
    local users = record(FLAVOR .. flavor)
    users[name] = is_listed
    cohorts.set_record(FLAVOR .. flavor, users)
  end
end

function share.quota_changed(account, earlier)
  list_under_flavors(account.name, earlier, nil)
  list_under_flavors(account.name, account.quota, true)
  outdated[account.name], idle = account, {}
end

function share.cohort_changed(key, quota)
  cohorts.set_quota(key, quota)
  idle = {}
end

function share.flavor_changed(key, account_named)
  exists, idle = {}, {}
  for name in pairs(record(key)) do
    outdated[name] = account_named(name)
  end
end

-- The share holds `more`, or with nil less than before.
function share.usage_changed(account, more)
  outdated[account.name] = account
  local left = idle[account.quota.cohort]
  for name, amount in pairs(left and more or NOTHING) do
    left[name] = left[name] and left[name] - amount
  end
end

-- By cohort, what the room that is `kept` for others would add to its usage.
local function taken_by(kept, name, account_named)
  local taken = {}
  for other, more in pairs(kept) do
    local account = more[name] and account_named(other)
    if account and account.quota then
      local own, used = keeps(account.quota, name), account.used[name] or "0"
      local after = add(add(used, more[name]), own, -1)
      cohorts.carry(taken, account.quota.cohort, name, add(after, add(used, own, -1), -1))
    end
  end
  return taken
end

local function is_limited(quota, root, name)
  return quota.nominal[name]
    or name ~= UNCOUNTED_PODS
      and string.sub(name, 1, 1) ~= "~"
      and (root[cohorts.listed(name)] or not quota.allows_unlisted)
end

local function surely_fits(quota, wanted)
  local left = idle[quota.cohort] or NOTHING
  for name, amount in pairs(wanted) do
    local most = left[name]
    local may_ask = quota.nominal[name] or quota.allows_unlisted or name == UNCOUNTED_PODS
    if not (may_ask and most and most >= amount + 0) then
      return false
    end
  end
  return true
end

-- concurrency.lua has checked the share's own borrowing limits.
function share.shortage(account, wanted, kept, account_named)
  local quota, own = account.quota, kept[account.name] or NOTHING
  if not next(kept) and surely_fits(quota, wanted) then
    return nil
  end
  local is_flat = cohorts.is_flat(quota.cohort)
  update(is_flat and quota.cohort)
  local root, left = cohorts.root(quota.cohort), idle[quota.cohort] or {}
  idle[quota.cohort] = is_flat and left or nil
  for name, amount in pairs(wanted) do
    local used = own[name] and add(own[name], account.used[name] or "0") or account.used[name]
    local unpreemptible = string.match(name, "^(.*)!$")
    if unpreemptible then
      local may_be_reclaimed = exceeds(root.reclaimers or "0", quota.reclaims and "1" or "0")
        and is_limited(quota, root, unpreemptible)
      local after = add(used or "0", amount)
      if may_be_reclaimed and exceeds(after, quota.nominal[unpreemptible] or "0") then
        return name
      end
    elseif is_limited(quota, root, name) then
      left[name] = 0.999999 * add(cohorts.total(root, name), root["taken " .. name] or "0", -1)
      local unused = add(keeps(quota, name), used or "0", -1)
      local more = taken_by(kept, name, account_named)
      if
        not (quota.nominal[name] or quota.allows_unlisted)
        or not cohorts.has_room(quota.cohort, name, amount, unused, more)
      then
        return name
      end
    else
      left[name] = math.huge
    end
  end
end

call.on_flush(function()
  update()
  cohorts.save()
end)

return share
