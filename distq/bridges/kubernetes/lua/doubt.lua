-- doubt: count the attempts to lift a pod's gate that have no answer, and so may still land.
-- Request key, change (1 before an attempt, -1 after a clear answer; absent to forget them all)
-- Reply   {open}
--
--   doubts  hash  key -> how many
local open = request.change and redis.call("HINCRBY", K.doubts, request.key, request.change) or 0
if open <= 0 then
  redis.call("HDEL", K.doubts, request.key)
end
return { open = open }
