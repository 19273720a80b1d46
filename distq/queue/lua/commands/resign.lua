-- resign: give up the lead or hand it over, so that nobody waits for the term to run out.
-- Resent  Only the leader can resign, so it does nothing.
local K = require("keys")

local function run(request)
  if redis.call("GET", K.leader) == request.id then
    local successor = request.successor
    if successor then
      redis.call("SET", K.leader, successor.id, "PX", successor.term)
    else
      redis.call("DEL", K.leader)
    end
  end
end

return { run = run }
