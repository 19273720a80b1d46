-- scan: one page of all rows, or of all admissions. The pages are not of one moment: follow the log
-- from before them.
-- Reply  `rows.moment()`, with next (the cursor; "0" at the end) or admitted; or {gap}, if the page
--        before was of another history
local K = require("keys")
local util = require("redis.lua.lib.util")
local log = require("store.lua.lib.log")
local rows = require("store.lua.lib.rows")

local ADMISSIONS_PER_PAGE = 5000

local operations = {}

function operations.scan(request, reply)
  local keys = {}
  reply.next = util.scan("HSCAN", K.versions, request.cursor, function(key)
    keys[#keys + 1] = key
  end)
  rows.attach(keys, nil, request.with_tasks)
end

function operations.scan_admissions(request, reply)
  local from = "(" .. request.cursor
  reply.admitted =
    redis.call("ZRANGEBYLEX", K.admissions, from, "+", "LIMIT", 0, ADMISSIONS_PER_PAGE)
end

local function run(request)
  if request.after and not log.has(request.after) then
    return { gap = true }
  end
  local reply = rows.moment()
  operations[request.op](request, reply)
  return reply
end

return { run = run }
