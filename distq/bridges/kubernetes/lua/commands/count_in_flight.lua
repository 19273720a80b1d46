-- count_in_flight: count the writes to lift a pod's gate that have no answer, and so may yet land.
-- Reply  {in_flight}; or {is_lost}, with nothing written
--
--   doubts  hash  key -> how many
local K = require("keys")

local function run(request)
  if request.change == 1 and redis.call("HEXISTS", K.decisions, request.key) == 0 then
    return { is_lost = true } -- Redis no longer has the decision that the write would carry out.
  end
  local count = request.change and redis.call("HINCRBY", K.doubts, request.key, request.change) or 0
  if count <= 0 then
    redis.call("HDEL", K.doubts, request.key)
  end
  return { in_flight = count }
end

return { run = run }
