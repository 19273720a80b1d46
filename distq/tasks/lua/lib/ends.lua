-- The tasks that have ended most recently, for people to look at.
--
--   ends    stream  "key outcome time prefix queue". The prefix is that of its runner's own keys.
--                   A task that has a description has it in a second field, named for its runner.
--   failed  stream  the same for the failures alone, so that many successes do not push them out
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")

local KEPT = "1000"

local ends = {}

function ends.note(task, outcome)
  local queue = task.queue or task.spec.queue or ""
  local entry =
    table.concat({ task.key, outcome, util.int(call.now), task.prefix or "", queue }, " ")
  local fields = { "end", entry, task.description and task.runner, task.description }
  redis.call("XADD", K.ends, "MAXLEN", KEPT, "*", unpack(fields))
  if outcome == "failed" then
    redis.call("XADD", K.failed, "MAXLEN", KEPT, "*", unpack(fields))
  end
end

return ends
