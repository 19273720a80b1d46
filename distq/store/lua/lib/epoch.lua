-- A change to what throttles select raises the epoch. Until the allocations have been recounted for
-- it, no cycle's decision is stored, and no task is admitted under a throttle that has changed.
--
--   uncounted  set  those throttles, or their kinds if the change may bear on any
--
-- A worker recounts the work that had a cycle, and tasks/lua/lib/review.lua the rest.
local K = require("keys")
local meta = require("redis.lua.lib.meta")

local epoch = {}

function epoch.current()
  return meta.fields.epoch or ""
end

function epoch.is_counted()
  return meta.fields.epoch == meta.fields.counted and not meta.fields.recounting
end

function epoch.raise(nonce, ...)
  if epoch.is_counted() then
    redis.call("UNLINK", K.uncounted)
  end
  meta.set("epoch", nonce)
  if ... then
    redis.call("SADD", K.uncounted, ...)
  end
end

return epoch
