-- look: read the depth of each state and, given a key, where it is.
-- Reply  {depth = {state: count}, paused, state, failures, moves}
local K = require("keys")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")

local function run(request)
  local reply =
    { depth = { delayed = redis.call("ZCARD", K.delayed) }, paused = meta.fields.paused == "1" }
  for state, zset in pairs(entries.ZSETS) do
    reply.depth[state] = redis.call("ZCARD", zset)
  end
  if request.key then
    local entry = entries.load(request.key)
    reply.state = entry and entry.state
    reply.failures = tonumber(redis.call("HGET", K.failures, request.key)) or 0
  end
  reply.moves = request.moves and util.read_hash(K.moves)
  return reply
end

return { run = run }
