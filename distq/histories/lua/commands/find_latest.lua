-- find_latest: which record tells how each key has ended for good.
-- Reply  {numbers = for each key, its latest record's, or "" if it has been submitted again}
local K = require("keys")
local records = require("histories.lua.lib.records")

local function run(request)
  local numbers = {}
  for i, key in ipairs(request.keys) do
    local is_back = redis.call("HEXISTS", K.tasks, key) == 1
    numbers[i] = not is_back and select(2, records.latest_of(key)) or ""
  end
  return { numbers = numbers }
end

return { run = run }
