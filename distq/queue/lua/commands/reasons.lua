-- reasons: one page of the keys in a state that have a reason for being there.
-- Reply  {cursor, reasons = {key: text}}
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")

local function run(request)
  local reasons = {}
  local cursor = util.scan("ZSCAN", entries.ZSETS[request.state], request.cursor, function(key)
    reasons[key] = entries.load(key).note.reason
  end)
  return { cursor = cursor, reasons = reasons }
end

return { run = run }
