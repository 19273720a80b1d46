-- Accounts (throttles and clusters), and the claims on them. Usage is the sum of the claims.
--
--   limits  hash  account -> [[from (ms), {resource: amount}], ...] in order of time
--   usage   hash  account -> {used, reserved}, each {resource: amount}
--   claims  hash  key -> {held = charges}, and see line.lua and reservations.lua
--
-- Charges are {account: {resource: amount}}. All of this is JSON.
-- include store/lua/amounts.lua
-- include store/lua/log.lua
local accounts = {}

local function account_of(name)
  if not accounts[name] then
    local usage = cjson.decode(redis.call("HGET", K.usage, name) or "{}")
    local account = { used = usage.used or {}, reserved = usage.reserved or {}, limits = {} }
    -- The whole schedule is stored, so the right limit applies however late the leader is.
    for i, step in ipairs(cjson.decode(redis.call("HGET", K.limits, name) or "[]")) do
      if i > 1 and step[1] > now then
        account.changes_at = step[1]
        break
      end
      account.limits = step[2]
    end
    accounts[name] = account
  end
  return accounts[name]
end

local function or_nil(values)
  return values and next(values) and values or nil
end

local function is_throttle(account)
  return string.find(account, "^%a*Throttle/") ~= nil
end

local function write_accounts()
  for name, account in pairs(accounts) do
    local usage = { used = or_nil(account.used), reserved = or_nil(account.reserved) }
    if account.changed and next(usage) then
      redis.call("HSET", K.usage, name, cjson.encode(usage))
    elseif account.changed then
      redis.call("HDEL", K.usage, name)
    end
    if account.changed and is_throttle(name) then
      deliver(name)
    end
  end
end

-- Add charges to (or with sign -1, take them from) the `used` or `reserved` of their accounts.
local function book(column, charges, sign)
  for name, amounts in pairs(charges) do
    local account = account_of(name)
    add_amounts(account[column], amounts, sign)
    account.changed = true
  end
end

local NOTHING = {}

local function fits(limit, may_equal, asked, used, reserved, kept)
  -- Rounded numbers settle all but the close cases.
  if asked + (used or 0) + (reserved or 0) + (kept or 0) < 0.999999 * limit then
    return true
  end
  local total = add(add(asked, used or "0"), add(reserved or "0", kept or "0"))
  return exceeds(limit, total) or (total == limit and may_equal)
end

-- Does all of `ask` fit, and leave room for `keep`?
local function has_room(ask, keep)
  for name, amounts in pairs(ask) do
    local account, kept = account_of(name), keep[name] or NOTHING
    local used, reserved = account.used, account.reserved
    local may_equal = meta.on_equal ~= "1" or not is_throttle(name)
    for r, asked in pairs(amounts) do
      local limit = account.limits[r]
      if limit and not fits(limit, may_equal, asked, used[r], reserved[r], kept[r]) then
        return false
      end
    end
  end
  return true
end

local function add_charges(total, charges)
  for name, amounts in pairs(charges) do
    total[name] = total[name] or {}
    add_amounts(total[name], amounts, 1)
  end
end

-- The part of `charges` that is beyond `held`. It may be `charges` itself.
local function growth(charges, held)
  if not next(held) or not next(charges) then
    return charges
  end
  local more = {}
  for name, amounts in pairs(charges) do
    local extra = {}
    for resource, amount in pairs(amounts) do
      local before = held[name] and held[name][resource] or "0"
      extra[resource] = exceeds(amount, before) and add(amount, before, -1) or nil
    end
    more[name] = or_nil(extra)
  end
  return more
end

local function load_claim(key)
  local text = redis.call("HGET", K.claims, key)
  local claim = text and cjson.decode(text) or {}
  claim.held, claim.stored = claim.held or {}, text
  claim.reserved, claim.reserved_at = claim.reserved or {}, claim.reserved_at or {}
  return claim
end

local function save_claim(key, claim)
  local fields = {
    held = or_nil(claim.held), wait = claim.wait,
    reserved = or_nil(claim.reserved), reserved_at = or_nil(claim.reserved_at),
  }
  if next(fields) then
    redis.call("HSET", K.claims, key, cjson.encode(fields))
  elseif claim.stored then
    redis.call("HDEL", K.claims, key)
  else
    return
  end
  log_change(key, "touched")
end
