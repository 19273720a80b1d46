-- A change to what throttles select raises the epoch. Until the allocations have been recounted
-- for it, nothing is admitted.
local meta = require("redis.lua.lib.meta")

local epoch = {}

function epoch.current()
  return meta.fields.epoch or ""
end

function epoch.is_counted()
  return meta.fields.epoch == meta.fields.counted
end

return epoch
