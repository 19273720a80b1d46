-- A team with tasks that wait lends nothing of its share of a rate: see limits/lua/lib/rate.lua.
local call = require("redis.lua.lib.call")
local ledger = require("limits.lua.lib.ledger")
local rate = require("limits.lua.lib.rate")
local places = require("waiting.lua.lib.places")

local lending = {}

local function waiting_teams(account)
  local names = {}
  for word in pairs(account.rate.shares) do
    local name = account.owner .. "/" .. word
    names[#names + 1] = name ~= account.name and name or nil
  end
  return places.with_waiters(names)
end

-- When to look again, if the team would borrow room that others are waiting to use.
function lending.refused_until(account)
  for _, limit in ipairs(account.rate.limits) do
    local owed = 0
    for _, other in ipairs(rate.unused(account, limit) <= 0 and waiting_teams(account) or {}) do
      owed = owed + math.max(rate.unused(ledger.account(other), limit), 0)
    end
    if owed > 0 and rate.is_all_owed(ledger.account(account.owner), limit, owed) then
      return call.now + math.min(limit.interval / 100, 1000)
    end
  end
end

return lending
