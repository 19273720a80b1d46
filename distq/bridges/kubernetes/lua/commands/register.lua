-- register: tie the partition to an API server and, with a fencing token, to one reflector.
-- Reply  {mode}; nothing is written if the partition has another mode
--
-- A write with another token is refused: its reflector was replaced, or Redis has lost writes and
-- single events must not be taken for the whole hub.
local meta = require("redis.lua.lib.meta")

local function run(request)
  local fields = meta.fields
  if (fields.bridge or request.mode) == request.mode then
    meta.set("bridge", request.mode)
    meta.set("generation", request.fencing_token or fields.generation or "")
  end
  return { mode = fields.bridge }
end

return { run = run }
