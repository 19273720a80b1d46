-- Accounts, and the claims on them. An account's usage is the sum of its claims.
--
--   limits  hash  account -> [[from (ms), {resource: amount}], ...] in order of time
--   usage   hash  account -> {used, promised}, each {resource: amount}
--   claims  hash  key -> {held = charges, wait (see line.lua)}
--
-- Charges are {account: {resource: amount}}. All of this is JSON.
-- include store/lua/amounts.lua
-- include store/lua/log.lua
local accounts = {}

local function account_of(name)
  if not accounts[name] then
    local usage = cjson.decode(redis.call("HGET", K.usage, name) or "{}")
    local account = { used = usage.used or {}, promised = usage.promised or {}, limits = {} }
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

local function write_accounts()
  for name, account in pairs(accounts) do
    local usage = { used = or_nil(account.used), promised = or_nil(account.promised) }
    if account.changed and next(usage) then
      redis.call("HSET", K.usage, name, cjson.encode(usage))
    elseif account.changed then
      redis.call("HDEL", K.usage, name)
    end
  end
end

-- Add charges to (or with sign -1, take them from) the `used` or `promised` of their accounts.
local function book(column, charges, sign)
  for name, amounts in pairs(charges) do
    local account = account_of(name)
    add_amounts(account[column], amounts, sign)
    account.changed = true
  end
end

local function has_room(name, resource, amount)
  local account = account_of(name)
  local limit = account.limits[resource]
  if not limit then
    return true
  end
  local total = add(add(account.used[resource] or "0", account.promised[resource] or "0"), amount)
  return exceeds(limit, total) or (total == limit and meta.on_equal ~= "1")
end

-- An account and resource that lack room for `ask`, or nothing if all of it fits.
local function shortage(ask)
  for name, amounts in pairs(ask) do
    for resource, amount in pairs(amounts) do
      if not has_room(name, resource, amount) then
        return name, resource
      end
    end
  end
end

-- The part of `charges` that is beyond `held`.
local function growth(charges, held)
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
  return { held = claim.held or {}, wait = claim.wait, stored = text }
end

local function save_claim(key, claim)
  local fields = { held = or_nil(claim.held), wait = claim.wait }
  if next(fields) then
    redis.call("HSET", K.claims, key, cjson.encode(fields))
  elseif claim.stored then
    redis.call("HDEL", K.claims, key)
  else
    return
  end
  log_change(key, "touched")
end
