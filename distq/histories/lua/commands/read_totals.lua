-- read_totals: one page of a label's totals, from a day on. The pages go through the rows, and then
-- through the blocks. They add up only if all have the same `moves`.
-- Reply  {cursor, moves, cut, days = each block's}, and then the blocks
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local totals = require("histories.lua.lib.totals")

local BLOCKS_PER_CALL, SCANS_PER_CALL = 200, 4

local function read_rows(request, days)
  local blocks, cursor = {}, request.cursor or "0"
  for _ = 1, SCANS_PER_CALL do
    cursor = util.scan("HSCAN", K.totals, cursor, function(field, row)
      local day, label, value = totals.parts_of(field)
      if label == request.label and day >= request.since then
        blocks[day] = blocks[day] or { values = {}, columns = {} }
        totals.add_to_block(blocks[day], value, row)
      end
    end)
    if cursor == "0" then
      break
    end
  end
  for day, block in pairs(blocks) do
    days[#days + 1] = day
    call.attach(cjson.encode(block))
  end
  return cursor == "0" and util.int(request.since) .. "-0" or cursor
end

local function read_blocks(request, days)
  local entries = redis.call("XRANGE", K.totals_past, request.cursor, "+", "COUNT", BLOCKS_PER_CALL)
  for _, entry in ipairs(entries) do
    local _, label, _, day, _, block = unpack(entry[2])
    if label == request.label and tonumber(day) >= request.since then
      days[#days + 1] = tonumber(day)
      call.attach(block)
    end
  end
  return entries[BLOCKS_PER_CALL] and "(" .. entries[BLOCKS_PER_CALL][1] or "0"
end

local function run(request)
  local days = {}
  local moves, cut = unpack(redis.call("HMGET", K.totals, "moves", "cut"))
  local is_past = string.find(request.cursor or "", "-", 1, true)
  return {
    cursor = (is_past and read_blocks or read_rows)(request, days),
    moves = moves or "",
    cut = tonumber(cut),
    days = util.or_nil(days),
  }
end

return { run = run }
