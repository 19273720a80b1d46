-- Tenants' own limits and weights. Those limits are laid over a throttle's as an account is read,
-- so a change writes one field, however many tenants and throttles there are.
--
--   tenants  hash  "<label>/<value>", both percent-encoded -> as JSON:
--                  {limits, rates, weight, max_waiting, throttle = the only one that they are for}
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")

local tenants = {}
local texts

call.on_start(function()
  texts = {}
end)

local function read(name)
  if texts[name] == nil then
    texts[name] = redis.call("HGET", K.tenants, name)
  end
  return texts[name]
end

-- The text of the tenant that has limits of its own in this account, if any.
function tenants.in_account(account, label)
  local text = read(label .. string.sub(account.name, #account.owner + 1))
  local only = text and util.decode_constant(text).throttle
  return (not only or only == string.match(account.owner, "[^/]*$")) and text or nil
end

function tenants.weight(label, value)
  local text = read(util.quote(label) .. "/" .. util.quote(value))
  return text and util.decode_constant(text).weight or 1
end

local function rates_over(rates, below)
  local merged, is_named, has_meter = { limits = {}, meters = {} }, {}, {}
  for _, rate in ipairs(rates) do
    is_named[rate[1]], has_meter[rate[1] .. " " .. rate[2]] = true, true
    table.insert(merged.limits, rate)
    table.insert(merged.meters, { rate[1], rate[2] })
  end
  for _, rate in ipairs(below and below.limits or {}) do
    merged.limits[#merged.limits + 1] = not is_named[rate[1]] and rate or nil
  end
  for _, meter in ipairs(below and below.meters or {}) do
    merged.meters[#merged.meters + 1] = not has_meter[meter[1] .. " " .. meter[2]] and meter or nil
  end
  return merged
end

-- `steps` is a schedule as ledger.lua stores it.
function tenants.lay_over(steps, text)
  local own = util.decode_constant(text)
  for _, step in ipairs(steps) do
    for resource, limit in pairs(own.limits) do
      step[2][resource] = limit
    end
    step[4] = own.rates[1] and rates_over(own.rates, step[4]) or step[4]
  end
  steps[1][5].max_waiting = own.max_waiting or steps[1][5].max_waiting
end

-- `text` is nil for a tenant that is deleted. Returns the accounts whose limits may have changed.
function tenants.set(key, text)
  local label, value = string.match(key, "^Tenant/([^/]*)/(.*)")
  local name, accounts = label .. "/" .. value, {}
  texts[name] = text or false
  util.write_hash(K.tenants, { [name] = texts[name] })
  meta.set("has_tenants", redis.call("EXISTS", K.tenants) == 1 and "1" or nil)
  if text and util.decode_constant(text).max_waiting then
    meta.set("has_caps", "1")
  end
  for throttle in pairs(require("limits.lua.lib.selection").with_per(util.unquote(label))) do
    accounts[#accounts + 1] = throttle .. "/" .. value
  end
  return accounts
end

return tenants
