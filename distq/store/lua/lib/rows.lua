-- Reading keys. A row is five blobs: key, version, object, decision, allocation; "" where absent.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local epoch = require("store.lua.lib.epoch")
local log = require("store.lua.lib.log")

local ROWS_PER_COMMAND = 1000

local rows = {}

-- `wants_object` says which keys' objects to send, if not all.
function rows.attach(keys, wants_object)
  local attach = call.attach
  for first = 1, #keys, ROWS_PER_COMMAND do
    local some = { unpack(keys, first, math.min(first + ROWS_PER_COMMAND - 1, #keys)) }
    local versions = redis.call("HMGET", K.versions, unpack(some))
    local decisions = redis.call("HMGET", K.decisions, unpack(some))
    local allocations = redis.call("HMGET", K.claims, unpack(some))
    local wanted, taken = {}, 0
    for i, key in ipairs(some) do
      wanted[#wanted + 1] = versions[i] and (not wants_object or wants_object[key]) and key or nil
    end
    local objects = wanted[1] and redis.call("HMGET", K.objects, unpack(wanted))
    for i, key in ipairs(some) do
      local is_wanted = wanted[taken + 1] == key
      taken = is_wanted and taken + 1 or taken
      attach(key)
      attach(versions[i])
      attach(is_wanted and objects[taken])
      attach(decisions[i])
      attach(allocations[i])
    end
  end
end

-- The moment that the rows are of. Every reply with rows starts from this.
function rows.moment()
  return {
    now = call.now,
    head = log.head(),
    cursor = log.cursor(),
    epoch = epoch.current(),
    counted = epoch.is_counted(),
    sequence = meta.number("tick"),
    objects = redis.call("HLEN", K.versions),
    shadow = meta.fields.bridge == "shadow",
  }
end

return rows
