-- Exact arithmetic on amounts, which are decimal strings: 9 TiB in thousandths of a byte is
-- already more than a Lua number holds.
local DIGITS = 15 -- the sum of two such numbers is still exact
local BASE, EXACT = 10 ^ DIGITS, 2 ^ 53

local function exceeds(a, b)
  return #a > #b or (#a == #b and a > b)
end

-- a + b, or a - b if `sign` is -1. The result is never below zero.
local function add(a, b, sign)
  if sign == -1 and not exceeds(a, b) then
    return "0"
  elseif a == "0" then
    return b
  end
  local x, y = tonumber(a), tonumber(b)
  if x + y < EXACT then
    return int(x + (sign or 1) * y)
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

-- Add one table of amounts to another, leaving out what comes to zero.
local function add_amounts(total, amounts, sign)
  for resource, amount in pairs(amounts) do
    local sum = add(total[resource] or "0", amount, sign)
    total[resource] = sum ~= "0" and sum or nil
  end
end
