-- The accounts: each has a type, limits and a usage, which is the sum of the allocations on it.
-- Changes to usage are gathered, and written when the call is flushed.
--
--   limits  hash  account -> [[from (ms), amounts], ...] in order of time, as JSON. The first
--                 step has the account's type as a third element. If it ever has a rate, each
--                 has a fourth: {keep = the longest interval, interval = the present one}.
--                 A share's fourth is its quota: see cohorts.lua.
--   usage   hash  account -> {used, reserved}, each amounts, as JSON
--
-- The account of a label's value, "<throttle>/<value>", has that throttle's limits.
-- An account whose limits or usage do not decode admits nothing.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local account_types = require("store.lua.lib.account_types")
local admissions = require("store.lua.lib.admissions")
local amounts = require("store.lua.lib.amounts")
local cohorts = require("store.lua.lib.cohorts")
local hooks = require("store.lua.lib.hooks")

local NOTHING = {}

local ledger = { RATE = "@rate" }
local accounts = {}

local function decode_usage(account, text)
  local usage = cjson.decode(text)
  account.used, account.reserved =
    amounts.checked(usage.used or {}), amounts.checked(usage.reserved or {})
end

-- The whole schedule is stored, so the right limit applies however late the leader is.
local function decode_limits(account, text)
  local steps, current = cjson.decode(text), 1
  while steps[current + 1] and steps[current + 1][1] <= call.now do
    current = current + 1
  end
  account.changes_at = steps[current + 1] and steps[current + 1][1]
  account.limits = amounts.checked(steps[current][2])
  account.type = assert(account_types.of(account.name, steps[1][3]))
  if account.type.in_cohort then
    account.quota = cohorts.checked(steps[1][4])
  else
    account.rate = steps[current][4]
    assert(not account.limits[ledger.RATE] or account.rate.interval > 0)
  end
end

local function load_limits(account, text)
  account.limits, account.changes_at, account.rate, account.quota = NOTHING, nil, nil, nil
  account.bad_limits = text and not pcall(decode_limits, account, text)
  account.type = account.type or account_types.of(account.name)
end

local function load_account(name, usage, schedule)
  local account = { name = name, used = false, reserved = false, limits = false, type = false }
  if not (usage and pcall(decode_usage, account, usage)) then
    account.used, account.reserved, account.bad_usage = {}, {}, usage
  end
  if not schedule then
    account.owner = string.match(name, "^(.+/.+)/")
    schedule = account.owner and redis.call("HGET", K.limits, account.owner)
  end
  load_limits(account, schedule)
  accounts[name] = account
  return account
end

function ledger.account(name)
  return accounts[name]
    or load_account(name, redis.call("HGET", K.usage, name), redis.call("HGET", K.limits, name))
end

-- The accounts of these charges, of which there are no more than a command takes.
function ledger.load_all(charges)
  local all, names = {}, {}
  for name in pairs(charges) do
    local list = accounts[name] and all or names
    list[#list + 1] = accounts[name] or name
  end
  if names[1] then
    local usages = redis.call("HMGET", K.usage, unpack(names))
    for i, schedule in ipairs(redis.call("HMGET", K.limits, unpack(names))) do
      all[#all + 1] = load_account(names[i], usages[i], schedule)
    end
  end
  return all
end

-- `schedule` is JSON, or nil for an account that is deleted.
function ledger.set_limits(name, schedule)
  local account = ledger.account(name)
  account.owner = nil
  load_limits(account, schedule)
  if account.type.in_cohort then
    cohorts.quota_changed(account)
  end
  if schedule then
    redis.call("HSET", K.limits, name, schedule)
  else
    redis.call("HDEL", K.limits, name)
  end
end

-- Add charges to (or with sign -1, take them from) the `used` or `reserved` of their accounts.
function ledger.add_usage(column, charges, sign)
  for name, more in pairs(charges) do
    local account = ledger.account(name)
    amounts.add_all(account[column], more, sign)
    account.changed = true
    if account.quota then
      cohorts.usage_changed(account, sign == 1 and more or nil)
    end
  end
end

local function fits(limit, may_equal, requested, used, reserved, nominated)
  -- Rounded numbers settle all but the close cases.
  if requested + (used or 0) + (reserved or 0) + (nominated or 0) < 0.999999 * limit then
    return true
  end
  local add = amounts.add
  local total = add(add(requested, used or "0"), add(reserved or "0", nominated or "0"))
  return amounts.exceeds(limit, total) or (total == limit and may_equal)
end

-- Whether all that is `requested` fits, beside what is `nominated` for others.
function ledger.is_available(requested, nominated)
  for name, wanted in pairs(requested) do
    local account, others = ledger.account(name), nominated[name] or NOTHING
    if account.bad_usage or account.bad_limits then
      return false
    end
    local used, reserved = account.used, account.reserved
    local may_equal = meta.fields.on_equal ~= "1" or not account.type.on_equal
    for r, amount in pairs(wanted) do
      local limit = account.limits[r]
      if limit and r == ledger.RATE then
        local recent = admissions.count(name, call.now - account.rate.interval)
        if 1000 * recent + amount + (others[r] or 0) > tonumber(limit) then
          return false
        end
      elseif limit and not fits(limit, may_equal, amount, used[r], reserved[r], others[r]) then
        return false
      end
    end
    if account.quota and not cohorts.has_room(account, wanted, nominated, ledger.account) then
      return false
    end
  end
  return true
end

call.on_flush(function()
  local fields = {}
  for name, account in pairs(accounts) do
    if account.changed and not account.bad_usage then
      local usage = { used = util.or_nil(account.used), reserved = util.or_nil(account.reserved) }
      if next(usage) then
        fields[#fields + 1] = name
        fields[#fields + 1] = cjson.encode(usage)
      else
        redis.call("HDEL", K.usage, name)
      end
      if account.type.reported and not account.owner then
        hooks.emit(name)
      end
    end
    account.changed = false
  end
  util.call_with_all("HSET", K.usage, fields)
end)

return ledger
