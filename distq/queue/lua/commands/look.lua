-- look: read the depth of each state and, given a key, where it is.
-- Reply  {depth = {state: count}, paused, state, delayed, failures, moves}
local K = require("keys")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")

local function run(request)
  local reply =
    { depth = { delayed = redis.call("ZCARD", K.delayed) }, paused = meta.fields.paused == "1" }
  for state in pairs(entries.ZSETS) do
    reply.depth[state] = entries.depth(state)
  end
  if request.key then
    local entry = entries.load(request.key)
    reply.state = entry and entry.state
    reply.delayed = redis.call("ZSCORE", K.delayed, request.key) ~= false
    reply.failures = tonumber(redis.call("HGET", K.failures, request.key)) or 0
  end
  reply.moves = request.moves and util.read_hash(K.moves)
  return reply
end

return { run = run }
