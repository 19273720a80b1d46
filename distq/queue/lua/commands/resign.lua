-- resign: give up the lead, so that another need not wait for the term to run out.
-- Resent  Only the leader can resign, so it does nothing.
local K = require("keys")

local function run(request)
  if redis.call("GET", K.leader) == request.id then
    redis.call("DEL", K.leader)
  end
end

return { run = run }
