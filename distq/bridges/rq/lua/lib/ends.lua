-- The jobs that have ended most recently, for people to look at.
--
--   ends    stream  "key outcome time prefix queue": finished, failed, stopped or canceled
--   failed  stream  the same for the failures alone, so that many successes do not push them out
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")

local KEPT = "1000"

local ends = {}

function ends.note(key, job, outcome)
  local fields = { key, outcome, util.int(call.now), job.rq or "", job.on or job.queue or "" }
  local entry = table.concat(fields, " ")
  redis.call("XADD", K.ends, "MAXLEN", KEPT, "*", "end", entry)
  if outcome == "failed" then
    redis.call("XADD", K.failed, "MAXLEN", KEPT, "*", "end", entry)
  end
end

return ends
