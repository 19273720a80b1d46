-- states: the state of each of these keys that is in the queue.
-- Reply  {key: state}
local K = require("keys")

local function run(request)
  local states = {}
  for i, text in ipairs(redis.call("HMGET", K.entries, unpack(request.keys))) do
    states[request.keys[i]] = text and (string.match(text, "|(%a+)") or "ready") or nil
  end
  return states
end

return { run = run }
