-- find_ghosts: which of these stored jobs have no job in RQ behind them.
-- Reply  {keys}
local K = require("keys")
local objects = require("store.lua.lib.objects")

local function run(request)
  local ghosts = {}
  for _, key in ipairs(request.keys) do
    if objects.version(key) ~= "" and redis.call("HEXISTS", K.jobs, key) == 0 then
      ghosts[#ghosts + 1] = key
    end
  end
  return { keys = ghosts }
end

return { run = run }
