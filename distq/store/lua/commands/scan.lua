-- scan: one page of all rows. The pages are not of one moment: follow the log from before them.
-- Reply  `rows.moment()`, with next (the cursor; "0" at the end); or {gap}, if the page before was
--        of another history
local K = require("keys")
local util = require("redis.lua.lib.util")
local log = require("store.lua.lib.log")
local rows = require("store.lua.lib.rows")

local function run(request)
  if request.after and not log.has(request.after) then
    return { gap = true }
  end
  local reply, keys = rows.moment(), {}
  reply.next = util.scan("HSCAN", K.versions, request.cursor, function(key)
    keys[#keys + 1] = key
  end)
  rows.attach(keys)
  return reply
end

return { run = run }
