-- close_rates: have throttles back off until these times. They need not be stored yet.
-- Resent  The same times are stored again.
local ledger = require("limits.lua.lib.ledger")
local rate = require("limits.lua.lib.rate")

local function run(request)
  for key, time in pairs(request.times) do
    rate.close(ledger.account(key), time)
  end
end

return { run = run }
