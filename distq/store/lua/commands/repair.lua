-- repair: correct usage that has drifted from the allocations, while workers go on.
-- Reply  {superseded}; or {cursor, pruned = [keys]}
--
-- A correction is a difference, which other calls leave as it is. So that it is made only once,
-- a repair takes the token in `meta` before it reads the allocations, and loses it to a later one.
local K = require("keys")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local ledger = require("limits.lua.lib.ledger")
local indexes = require("store.lua.lib.indexes")
local log = require("store.lua.lib.log")
local room = require("waiting.lua.lib.room")

local operations = {}

function operations.begin_repair(request)
  meta.set("repair", request.token)
end

function operations.correct_usage(request)
  if request.token ~= meta.fields.repair or not log.has(request.position) then
    return { superseded = true }
  end
  for _, drift in ipairs(request.drifts) do
    local name = drift.account
    ledger.account(name).bad_usage = false
    ledger.add_usage(drift.column, { [name] = drift.missing }, 1)
    ledger.add_usage(drift.column, { [name] = drift.excess }, -1)
    room.freed({ [name] = drift.excess })
  end
end

function operations.prune_index(request)
  local zset, check, pruned = K.lines, indexes.check_waiter, {}
  if request.index == "reservations" then
    zset, check = K.reservations, indexes.check_reservation
  end
  local cursor = util.scan("ZSCAN", zset, request.cursor, function(member)
    local key, violation = check(member)
    if violation then
      redis.call("ZREM", zset, member)
      pruned[#pruned + 1] = key
    end
  end)
  return { cursor = cursor, pruned = pruned }
end

local function run(request)
  return operations[request.op](request)
end

return { run = run }
