-- scan: one page of all rows, or of all meters. The pages are not of one moment: follow the log
-- from before them.
-- Reply  `rows.moment()`, with next, or with cursor and meters ("0" is the last cursor); or {gap},
-- if the page
--        before was of another history
local K = require("keys")
local util = require("redis.lua.lib.util")
local log = require("store.lua.lib.log")
local rows = require("store.lua.lib.rows")

local operations = {}

function operations.scan(request, reply)
  local keys = {}
  reply.next = util.scan("HSCAN", K.versions, request.cursor, function(key)
    keys[#keys + 1] = key
  end)
  rows.attach(keys, nil, request.with_tasks)
end

function operations.scan_meters(request, reply)
  reply.meters = {}
  reply.cursor = util.scan("HSCAN", K.meters, request.cursor, function(account, text)
    reply.meters[account] = text
  end)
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
