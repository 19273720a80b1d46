-- The accounts: each has a type, limits and a usage, which is the sum of the allocations on it.
-- Changes to usage are gathered, and written when the call is flushed.
--
--   limits  hash  account -> [[from (ms), amounts], ...] in order of time, as JSON. The first
--                 step has the account's type as a third element. If it ever has a rate, each
--                 has a fourth: {meters, limits, shares}, for which see rate.lua.
--                 A share's fourth is its quota: see share.lua. A throttle's first step may
--                 have its `options` as a fifth: {per, max_waiting, ordered, is_pause}.
--   usage   hash  account -> {used, reserved}, each amounts, as JSON
--
-- The account of a label's value, "<throttle>/<value>", has that throttle's limits, with any of its
-- tenant's own laid over them.
-- An account whose limits or usage do not decode admits nothing.
--
-- Each type of limit is a module, and `decode_limits` lists the `types` that an account has:
--   shortage(account, wanted, kept, account_named)  the resource of which there is too little, if
--                                                   any. If it is time that frees it, that is
--                                                   RATE, and when and why follow.
--   never_fits(account, wanted)                     optional: the resource that is too large
--   usage_changed(account, more)                    optional
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local account_types = require("limits.lua.lib.account_types")
local amounts = require("limits.lua.lib.amounts")
local concurrency = require("limits.lua.lib.concurrency")
local slots = require("limits.lua.lib.slots")
local hooks = require("store.lua.lib.hooks")

local NOTHING = {}

local ledger = { RATE = "@rate" }
local accounts

call.on_start(function()
  accounts = {}
end)

local function decode_usage(account, text)
  local usage = cjson.decode(text)
  account.used, account.reserved =
    amounts.checked(usage.used or {}), amounts.checked(usage.reserved or {})
end

-- A tenant's text may follow on a second line.
local decode_schedule = util.memoized(function(text)
  local own, of_tenant = string.match(text, "^([^\n]*)\n?(.*)")
  local steps = cjson.decode(own)
  if of_tenant ~= "" then
    require("limits.lua.lib.tenants").lay_over(steps, of_tenant)
  end
  local its_type = assert(account_types.of("", steps[1][3]))
  for _, step in ipairs(steps) do
    local limits, rate = amounts.checked(step[2]), not its_type.in_cohort and step[4]
    step.types, steps.ever_limits = { concurrency }, steps.ever_limits or next(limits) ~= nil
    if its_type.in_cohort then
      step.types[2] = require("limits.lua.lib.share")
      step.quota = step.types[2].checked(steps[1][4])
    elseif rate then
      step.types[2] = require("limits.lua.lib.rate")
      step.rate = step.types[2].decode(rate)
    end
  end
  return steps
end)

-- The whole schedule is stored, so the right limit applies however late the leader is.
local function decode_limits(account, text)
  local steps, current = decode_schedule(text), 1
  local label = meta.fields.has_tenants and account.owner and (steps[1][5] or NOTHING).per
  local of_tenant = label and require("limits.lua.lib.tenants").in_account(account, label)
  steps = of_tenant and decode_schedule(text .. "\n" .. of_tenant) or steps
  while steps[current + 1] and steps[current + 1][1] <= call.now do
    current = current + 1
  end
  local step = steps[current]
  account.type = account_types.of(account.name, steps[1][3])
  account.changes_at = steps[current + 1] and steps[current + 1][1]
  account.ever_limits, account.steps = steps.ever_limits, steps
  account.options = steps[1][5] or NOTHING
  account.limits, account.types, account.rate, account.quota =
    step[2], step.types, step.rate, step.quota
end

local owner_of = util.memoized(function(name)
  return string.match(name, "^(Throttle/[^/]+/[^/]+)/")
    or string.match(name, "^(ClusterThrottle/[^/]+)/")
    or name
end)

local function load_limits(account, text)
  account.limits, account.types, account.options = NOTHING, NOTHING, NOTHING
  account.changes_at, account.rate, account.quota, account.ever_limits, account.steps =
    nil, nil, nil, nil, nil
  account.bad_limits = text and not pcall(decode_limits, account, text)
  account.type = account.type or account_types.of(account.name)
end

local queue_account = util.memoized(function(name)
  local its_type = account_types.of(name)
  return { name = name, type = its_type, limits = NOTHING, options = NOTHING, types = { slots } }
end)

-- Read the accounts of these names, of which there are no more than a command takes.
function ledger.load(names)
  local unread, limited = {}, {}
  for _, name in ipairs(names) do
    if not accounts[name] and slots.is_queue(name) then
      accounts[name] = queue_account(name)
    elseif not accounts[name] then
      unread[#unread + 1], limited[#unread + 1] = name, owner_of(name)
    end
  end
  if not unread[1] then
    return
  end
  local usages = redis.call("HMGET", K.usage, unpack(unread))
  for i, schedule in ipairs(redis.call("HMGET", K.limits, unpack(limited))) do
    local name, usage = unread[i], usages[i]
    local account = {
      name = name,
      owner = limited[i] ~= name and limited[i] or nil,
      used = NOTHING,
      reserved = NOTHING,
      limits = NOTHING,
      types = NOTHING,
      options = NOTHING,
      changed = false,
      bad_limits = false,
      bad_usage = false,
    }
    if not (usage and pcall(decode_usage, account, usage)) then
      account.used, account.reserved, account.bad_usage = {}, {}, usage
    end
    load_limits(account, schedule)
    accounts[name] = account
  end
end

function ledger.account(name)
  if not accounts[name] then
    ledger.load({ name })
  end
  return accounts[name]
end

function ledger.reload_limits(name)
  if accounts[name] then
    load_limits(accounts[name], redis.call("HGET", K.limits, owner_of(name)))
  end
end

-- `schedule` is JSON, or nil for an account that is deleted.
function ledger.set_limits(name, schedule)
  local account = ledger.account(name)
  local earlier = account.quota
  for _, each in pairs(accounts) do
    if each == account or each.owner == name then
      load_limits(each, schedule)
    end
  end
  if account.type.in_cohort then
    require("limits.lua.lib.share").quota_changed(account, earlier)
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
    for _, limit in ipairs(account.types) do
      if limit.usage_changed then
        limit.usage_changed(account, sign == 1 and more or nil)
      end
    end
  end
end

-- What it takes to hold `more`: each account that has a rate also counts one admission.
function ledger.with_admission(more)
  local requested = {}
  for name, wanted in pairs(more) do
    requested[name] = wanted
    if ledger.account(name).rate then
      requested[name] = { [ledger.RATE] = "1000" }
      amounts.add_all(requested[name], wanted, 1)
    end
  end
  return requested
end

-- Until when a throttle admits nothing because of a back-off, and why.
function ledger.closure(name)
  local account = meta.fields.closed_until and ledger.account(name)
  if account and account.type.on_equal then
    local at, why = require("limits.lua.lib.rate").closure(account)
    return at, at and why
  end
end

-- As `shortage`, but only for what time frees.
function ledger.time_short(name, wanted, kept)
  local account, at, why = ledger.account(name), ledger.closure(name)
  if at then
    return ledger.RATE, at, why
  elseif account.rate then
    return require("limits.lua.lib.rate").shortage(account, wanted, kept)
  end
end

-- As a type of limit's own, for all the types that an account has.
function ledger.shortage(name, wanted, kept)
  local account = ledger.account(name)
  if account.bad_usage or account.bad_limits then
    return "pods"
  end
  local types = account.types
  for i = 1, #types do
    local resource, at, why = types[i].shortage(account, wanted, kept, ledger.account)
    if resource then
      return resource, at, why
    end
  end
  local at, why = ledger.closure(name)
  return at and ledger.RATE, at, why
end

-- The resource that the account could not give even if nothing were held or spent, if any.
function ledger.never_fits(name, wanted)
  local account = ledger.account(name)
  for _, limit in ipairs(account.types) do
    local resource = limit.never_fits and limit.never_fits(account, wanted)
    if resource then
      return resource
    end
  end
end

-- Likewise, but at any time that its schedule has. With `only` = "rate", by its rates alone.
function ledger.fits_at_no_time(name, wanted, only)
  local account, resource = ledger.account(name), nil
  for _, step in ipairs(account.steps or NOTHING) do
    local as_then = { name = name, type = account.type, limits = step[2], rate = step.rate }
    resource = not only and concurrency.never_fits(as_then, wanted)
      or step.rate and require("limits.lua.lib.rate").never_fits(as_then, wanted)
    if not resource then
      return nil
    end
  end
  return resource
end

-- Whether all that is `requested` fits, beside the charges that are `kept` for others.
function ledger.is_available(requested, kept)
  for name, wanted in pairs(requested) do
    if ledger.shortage(name, wanted, kept) then
      return false
    end
  end
  return true
end

local function on_rates(step, requested, at)
  for name, wanted in pairs(requested) do
    if ledger.account(name).rate then
      require("limits.lua.lib.rate")[step](accounts[name], wanted, at)
    end
  end
end

-- What is `requested` is admitted now, and will be spent when it starts.
function ledger.pace(requested)
  on_rates("pace", requested)
end

function ledger.spend(requested, at)
  on_rates("spend", requested, at)
end

-- Both at once. The caller adds what is held to the usage.
function ledger.admit(requested)
  ledger.pace(requested)
  ledger.spend(requested, call.now)
end

call.on_flush(function()
  local fields = {}
  for name, account in pairs(accounts) do
    if account.changed and not account.bad_usage then
      local usage = { used = util.or_nil(account.used), reserved = util.or_nil(account.reserved) }
      fields[name] = next(usage) and cjson.encode(usage) or false
      if account.type.reported and not account.owner then
        hooks.call("changed", name)
      end
    end
    account.changed = false
  end
  util.write_hash(K.usage, fields)
end)

return ledger
