-- Sums over the tasks that have ended, for each day in UTC and each value of each label. The label
-- "" stands for all tasks, and its values are the hours of the day.
--
--   totals       hash    "<day> <label>\255<value>" -> a *row* of sums by name, as JSON.
--                        "<day> <label>" -> how many values that has. "day" -> the latest.
--                        "cursor" -> how far the rows of earlier days have been moved to
--                        `totals_past`. "moves" -> how often some were. "bytes" -> their size.
--                        "cut" -> the last day of which any were dropped for their size
--   totals_past  stream  label, day, block = {values, columns = each sum for each value}, as JSON.
--                        An entry's ID is the day on which it was moved there, and a count
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")

local DAY_MS, HOUR_MS, DAYS_KEPT, DEFAULT_MEGABYTES = 86400000, 3600000, 397, 32
local BLOCKS_DROPPED_PER_CALL = 20
-- A label that no limit uses may have a new value for each task, and would crowd the tenants out.
local MOST_VALUES = 200
local NOTHING = {}

-- The values beyond the most count as one, which no UTF-8 text can be mistaken for.
local totals = { OTHERS = "\255" }

-- Returns the day, the label and the value, or nothing if the field is not a row's.
function totals.parts_of(field)
  local day, label, value = string.match(field, "^(%d+) ([^\255]*)\255(.*)$")
  return tonumber(day), label, value
end

function totals.add_to_block(block, value, row)
  local position = #block.values + 1
  block.values[position] = value ~= totals.OTHERS and value or cjson.null
  for name, sum in pairs(cjson.decode(row)) do
    block.columns[name] = block.columns[name] or {}
    local column = block.columns[name]
    for i = #column + 1, position - 1 do
      column[i] = 0
    end
    column[position] = sum
  end
end

local function count(field, change)
  return redis.call("HINCRBY", K.totals, field, util.int(change))
end

-- Returns whether more may have to go.
local function drop_oldest_blocks(today)
  local most = 2 ^ 20 * (tonumber(meta.fields.usage_megabytes) or DEFAULT_MEGABYTES)
  local bytes = count("bytes", 0)
  for _ = 1, BLOCKS_DROPPED_PER_CALL do
    local entry = redis.call("XRANGE", K.totals_past, "-", "+", "COUNT", 1)[1]
    local day = entry and tonumber(entry[2][4])
    if not entry or (day > today - DAYS_KEPT and bytes <= most) then
      return false
    elseif day > today - DAYS_KEPT then
      local cut = tonumber(redis.call("HGET", K.totals, "cut")) or 0
      redis.call("HSET", K.totals, "cut", util.int(math.max(day, cut)))
    end
    redis.call("XDEL", K.totals_past, entry[1])
    bytes = count("bytes", -#entry[2][6])
  end
  return true
end

-- A block takes a third of the memory of its rows, and is far quicker to read.
local function move_earlier_days(today, cursor)
  local blocks, moved = {}, {}
  cursor = util.scan("HSCAN", K.totals, cursor, function(field, row)
    local day, label, value = totals.parts_of(field)
    if (tonumber(string.match(field, "^%d+")) or today) < today and moved[field] == nil then
      moved[field] = false
      if day then
        local name = day .. " " .. label
        blocks[name] = blocks[name] or { values = {}, columns = {} }
        pcall(totals.add_to_block, blocks[name], value, row)
      end
    end
  end)
  util.write_hash(K.totals, moved)
  for name, block in pairs(blocks) do
    local day, label = string.match(name, "^(%d+) (.*)$")
    local text, id = cjson.encode(block), util.int(today) .. "-" .. util.int(count("moves", 1))
    redis.call("XADD", K.totals_past, id, "label", label, "day", day, "block", text)
    count("bytes", #text)
  end
  local has_more = drop_oldest_blocks(today) or cursor ~= "0"
  util.write_hash(K.totals, { cursor = has_more and cursor })
end

local function field_for_new_value(day, label, field)
  local name = day .. " " .. label
  if label == "" or count(name, 1) <= MOST_VALUES then
    return field
  end
  return require("limits.lua.lib.names").has_label(label) and field
    or name .. "\255" .. totals.OTHERS
end

-- Add these `sums` to today's rows for all tasks, and for each of the labels.
function totals.add(labels, sums)
  if meta.fields.usage_megabytes == "0" then
    return
  end
  local today = math.floor(call.now / DAY_MS)
  local day, hour = util.int(today), util.int(math.floor(call.now % DAY_MS / HOUR_MS))
  local fields, names = { "day", "cursor", day .. " \255" .. hour }, { false, false, "" }
  for label, value in pairs(labels or NOTHING) do
    fields[#fields + 1], names[#names + 1] = day .. " " .. label .. "\255" .. value, label
  end
  local found, changed = redis.call("HMGET", K.totals, unpack(fields)), {}
  for i = 3, #fields do
    local field = found[i] and fields[i] or field_for_new_value(day, names[i], fields[i])
    local text = found[i] or field ~= fields[i] and redis.call("HGET", K.totals, field)
    local decodes, row = pcall(cjson.decode, text or "{}")
    row = decodes and type(row) == "table" and row or {} -- No damage here may stop a task's end.
    for name, amount in pairs(sums) do
      row[name] = (row[name] or 0) + amount
    end
    changed[#changed + 1] = field
    changed[#changed + 1] = cjson.encode(row)
  end
  redis.call("HSET", K.totals, unpack(changed))
  local latest = tonumber(found[1]) or 0
  if today > latest then
    redis.call("HSET", K.totals, "day", day)
    move_earlier_days(today, "0")
  elseif found[2] then
    move_earlier_days(latest, found[2])
  end
end

return totals
