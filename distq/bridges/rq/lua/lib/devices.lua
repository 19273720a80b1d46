-- Which job has each of a pool's devices.
--
--   devices  hash  "pool resource index" -> the job's key
--
-- The ledger has counted them already, so enough are free, unless the pool's list was edited.
local K = require("keys")

local devices = {}

-- `wanted` is {pool, counts = {resource: n}, indices = {resource: [index]}}. Returns the indices
-- by resource, and their fields; or nothing, if too few are free.
function devices.take(key, wanted)
  local assigned, fields = {}, {}
  for resource, count in pairs(wanted.counts) do
    local own = {}
    for _, index in ipairs(wanted.indices[resource]) do
      local field = table.concat({ wanted.pool, resource, index }, " ")
      if #own < count and redis.call("HSETNX", K.devices, field, key) == 1 then
        own[#own + 1], fields[#fields + 1] = index, field
      end
    end
    if #own < count then
      return devices.free(fields)
    end
    assigned[resource] = own
  end
  return assigned, fields
end

function devices.free(fields)
  for _, field in ipairs(fields or {}) do
    redis.call("HDEL", K.devices, field)
  end
end

return devices
