-- Which task has each of a pool's devices.
--
--   devices  hash  "pool resource index" -> the task's key
--
-- The ledger has counted them already, so enough are free, unless the pool's list was edited.
local K = require("keys")
local util = require("redis.lua.lib.util")

local devices = {}

function devices.free(fields)
  util.call_with_all("HDEL", K.devices, fields)
end

local function take_for(task, pool, fields)
  local assigned
  for resource, indices in pairs(pool.devices) do
    local own, count = {}, ((task.spec.requests or {})[resource] or 0) / 1000
    for _, index in ipairs(indices) do
      local field = table.concat({ pool.name, resource, index }, " ")
      if #own < count and redis.call("HSETNX", K.devices, field, task.key) == 1 then
        own[#own + 1], fields[#fields + 1] = index, field
      end
    end
    if #own < count then
      return false
    elseif own[1] then
      assigned = assigned or {}
      assigned[resource] = own
    end
  end
  return assigned
end

-- Returns each task's indices by resource; or nil, with none taken, if too few are free.
function devices.take(tasks, pool)
  local assigned = {}
  for i, task in ipairs(tasks) do
    local fields = {}
    devices.free(task.devices or {}) -- An earlier delivery may have failed.
    assigned[i] = take_for(task, pool, fields)
    task.devices = util.or_nil(fields)
    if assigned[i] == false then
      for _, each in ipairs(tasks) do
        devices.free(each.devices or {})
        each.devices = nil
      end
      return nil
    end
  end
  return assigned
end

return devices
