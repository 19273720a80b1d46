-- Reading keys. A row is five blobs: key, version, object, decision, allocation; "" where absent.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local epoch = require("store.lua.lib.epoch")
local log = require("store.lua.lib.log")

local ROWS_PER_COMMAND = 1000

local rows = {}

-- A task that needs no cycle is its own object, and its tenant's turn stands for the decision.
local function row_of_task(key)
  local text = redis.call("HGET", K.tasks, key) or "{}"
  local decodes, tenant = pcall(function()
    local place = cjson.decode(text).place
    return place and string.match(place.path, " (~%S+)")
  end)
  return text, decodes and tenant and redis.call("ZSCORE", K.task_turns, tenant)
end

-- `wants_object` says which keys' objects to send, if not all. Tasks that need no cycle have theirs
-- only `with_tasks`, since a worker needs no more than what they hold.
function rows.attach(keys, wants_object, with_tasks)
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
      local object, decision = is_wanted and objects[taken], decisions[i]
      if with_tasks and versions[i] and string.find(versions[i], "^t") then
        object, decision = row_of_task(key)
      end
      attach(key)
      attach(versions[i])
      attach(object)
      attach(decision)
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
    has_tasks = meta.fields.listed_tasks ~= nil,
    has_plugins = meta.fields.has_plugins ~= nil,
    recounting = meta.fields.recounting ~= nil,
    paused = meta.fields.paused == "1",
    shadow = meta.fields.bridge == "shadow",
  }
end

return rows
