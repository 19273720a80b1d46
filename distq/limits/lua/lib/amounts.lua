-- Exact arithmetic on amounts, which are decimal strings: 9 TiB in thousandths of a byte is
-- already more than a Lua number holds.
--
-- Amounts are {resource: amount}, and charges are {account: amounts}.
local util = require("redis.lua.lib.util")

local DIGITS = 15 -- The sum of two such numbers is still exact.
local BASE, EXACT = 10 ^ DIGITS, 2 ^ 53

local function exceeds(a, b)
  return #a > #b or (#a == #b and a > b)
end

-- a + b, or a - b if `sign` is -1. The result is never below zero.
local function add(a, b, sign)
  if sign == -1 and not exceeds(a, b) then
    return "0"
  elseif a == "0" or b == "0" then
    return a == "0" and b or a
  end
  local x, y = tonumber(a), tonumber(b)
  if x + y < EXACT then
    return util.int(x + (sign or 1) * y)
  end
  local result, carry = "", 0
  for last = -1, -math.max(#a, #b) - 1, -DIGITS do
    local left = tonumber(string.sub(a, last - DIGITS + 1, last)) or 0
    local right = tonumber(string.sub(b, last - DIGITS + 1, last)) or 0
    local sum = left + (sign or 1) * right + carry
    carry = (sum < 0 and -1) or (sum >= BASE and 1) or 0
    result = string.format("%015d", sum - carry * BASE) .. result
  end
  return string.match(result, "^0*(%d+)$")
end

local amounts = { exceeds = exceeds, add = add }

-- Add one table of amounts to another, leaving out what comes to zero.
function amounts.add_all(total, more, sign)
  for resource, amount in pairs(more) do
    local sum = add(total[resource] or "0", amount, sign)
    total[resource] = sum ~= "0" and sum or nil
  end
end

function amounts.add_charges(total, charges)
  for account, more in pairs(charges) do
    total[account] = total[account] or {}
    amounts.add_all(total[account], more, 1)
  end
end

-- The part of `charges` that is beyond `held`. It may be `charges` itself.
function amounts.growth(charges, held)
  if not next(held) or not next(charges) then
    return charges
  end
  local more = {}
  for account, wanted in pairs(charges) do
    local extra = {}
    for resource, amount in pairs(wanted) do
      local before = held[account] and held[account][resource] or "0"
      extra[resource] = exceeds(amount, before) and add(amount, before, -1) or nil
    end
    more[account] = util.or_nil(extra)
  end
  return more
end

-- Raises unless what was read from Redis is a table of amounts.
function amounts.checked(stored)
  for _, amount in pairs(stored) do
    if not amount:find("^%d+$") then -- Only text has this method.
      error("not an amount")
    end
  end
  return stored
end

return amounts
