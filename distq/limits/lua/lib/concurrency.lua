-- A limit on what may be held at once. It is a throttle's threshold, a cluster's capacity, and a
-- share's borrowing limit.
local meta = require("redis.lua.lib.meta")
local amounts = require("limits.lua.lib.amounts")

local NOTHING, EXACT = {}, 2 ^ 53

local concurrency = {}

local function fits(limit, account, wanted, used, reserved, kept)
  local sum, most = wanted + (used or 0) + (reserved or 0) + (kept or 0), limit + 0
  local may_equal = meta.fields.on_equal ~= "1" or not account.type.on_equal
  if sum < EXACT then
    return sum < most or (sum == most and may_equal)
  end
  local add = amounts.add
  local total = add(add(wanted, used or "0"), add(reserved or "0", kept or "0"))
  return amounts.exceeds(limit, total) or (total == limit and may_equal)
end

-- A request that has this among its amounts is spared that one limit.
function concurrency.exemption(name, resource)
  return "@spared:" .. name .. ":" .. resource
end

function concurrency.shortage(account, wanted, kept)
  local used, reserved, others = account.used, account.reserved, kept[account.name] or NOTHING
  for r, amount in pairs(wanted) do
    local limit = account.limits[r]
    if
      limit
      and not fits(limit, account, amount, used[r], reserved[r], others[r])
      and not wanted[concurrency.exemption(account.name, r)]
    then
      return r
    end
  end
end

function concurrency.never_fits(account, wanted)
  for resource, amount in pairs(wanted) do
    if account.limits[resource] and not fits(account.limits[resource], account, amount) then
      return resource
    end
  end
end

return concurrency
