-- convert_ends: turn the two lists of ended jobs into records, the oldest first.
--
--   ends, failed  stream  "key outcome time prefix queue": the latest ends, and the latest failures
-- Resent  Nothing is left.
local K = require("keys")
local records = require("histories.lua.lib.records")

local function lines_in(stream)
  local lines = {}
  for i, entry in ipairs(redis.call("XRANGE", stream, "-", "+")) do
    lines[i] = entry[2][2]
  end
  return lines
end

local function add(line)
  local key, outcome, at, prefix, queue = string.match(line, "^(%S+) (%S+) (%d+) (%S*) (.*)")
  local none, ran = cjson.null, outcome == "canceled" and cjson.null or 0
  local record = { key, outcome, at + 0, none, 0, "", ran, none, none, "rq", prefix, queue }
  records.add(record)
end

local function run()
  local ends, failures, recent = lines_in(K.ends), lines_in(K.failed), 0
  for _, line in ipairs(ends) do
    recent = recent + (string.find(line, "^%S+ failed ") and 1 or 0)
  end
  for i = 1, #failures - recent do
    add(failures[i])
  end
  for _, line in ipairs(ends) do
    add(line)
  end
  redis.call("UNLINK", K.ends, K.failed)
end

return { run = run }
