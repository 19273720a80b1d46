-- register: tie the partition to an API server and, with a fencing token, to one reflector.
-- Reply  {mode, now, data_id = the first token that this data has had}; nothing is written if the
-- partition has another mode
--
-- A write with another token is refused: its reflector was replaced, or Redis has lost writes and
-- single events must not be taken for the whole hub.
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")

local function run(request)
  local fields = meta.fields
  if (fields.bridge or request.mode) == request.mode then
    meta.set("bridge", request.mode)
    meta.set("generation", request.fencing_token or fields.generation or "")
    meta.set("data_id", fields.data_id or request.fencing_token)
  end
  return { mode = fields.bridge, now = call.now, data_id = fields.data_id }
end

return { run = run }
