-- convert_admissions: move the starts that rates have counted into their meters.
--
--   admissions  zset  "account time sequence", with the numbers in hex
--
-- Reply   {more}
-- Resent  It takes away what it has converted.
local K = require("keys")
local ledger = require("limits.lua.lib.ledger")

local PER_CALL = 500

local function run()
  local page = redis.call("ZPOPMIN", K.admissions, PER_CALL)
  for i = 1, #page, 2 do
    local account, time = string.match(page[i], "^(%S+) (%x+)")
    ledger.spend({ [account] = { [ledger.RATE] = "1000" } }, tonumber(time, 16))
  end
  return { more = page[1] ~= nil }
end

return { run = run }
