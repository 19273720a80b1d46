-- A keyspace's single values. They are read once, and written when the call is flushed.
--
--   meta  hash  the data's format, a migration's position, counters and settings
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")

local fields, changed = util.read_hash(K.meta), nil
local meta = { fields = fields }

function meta.number(field)
  return tonumber(fields[field]) or 0
end

function meta.set(field, value)
  changed = changed or { format = true }
  fields[field], changed[field] = value, true
end

call.on_flush(function()
  if changed then
    fields.format = fields.format or call.envelope.format
    local flat = {}
    for field in pairs(changed) do
      local value = fields[field]
      flat[#flat + 1] = field
      flat[#flat + 1] = type(value) == "number" and util.int(value) or value
    end
    redis.call("HSET", K.meta, unpack(flat))
    changed = nil
  end
end)

return meta
