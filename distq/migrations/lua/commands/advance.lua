-- advance: save a migration's next position, or with none end it. It also stamps the present
-- format, so older releases refuse the data from the first call on.
-- Resent  The runner refuses it, since the position has moved.
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")

local function run(request)
  meta.set("format", call.envelope.format)
  meta.set("migrating", request.position)
end

return { run = run }
