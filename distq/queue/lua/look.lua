-- look: read the depth of each place and, given a key, where it is.
-- Request key (optional), moves (send them too)
-- Reply   {depth = {place: count}, paused, state, failures, moves}
-- include queue/lua/state.lua
local result = { depth = { delayed = redis.call("ZCARD", K.delayed) }, paused = meta.paused == "1" }
for state, place in pairs(PLACES) do
  result.depth[state] = redis.call("ZCARD", place)
end
if request.key then
  local entry = load_entry(request.key)
  result.state = entry and entry.state
  result.failures = tonumber(redis.call("HGET", K.failures, request.key)) or 0
end
result.moves = request.moves and read_hash(K.moves)
return result
