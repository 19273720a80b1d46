-- search: the latest records that may suit a query, by the term that the fewest records have. The
-- caller checks the rest of the query.
-- Reply  {numbers, total = how many have that term}, and then the records
local K = require("keys")
local meta = require("redis.lua.lib.meta")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local records = require("histories.lua.lib.records")

-- Each choice is terms, of which a record must have one.
local function choices_in(request)
  local choices = {}
  choices[#choices + 1] = request.key and { records.name_term(request.key) } or nil
  choices[#choices + 1] = request.failed and { records.FAILED } or nil
  for _, requirement in ipairs(request.labels or {}) do
    local terms = {}
    for i, value in ipairs(requirement[2]) do
      terms[i] = records.label_term(requirement[1], value)
    end
    choices[#choices + 1] = terms
  end
  return choices
end

local function by_terms(request, choices)
  local best, total, numbers = nil, math.huge, {}
  for _, terms in ipairs(choices) do
    local count = 0
    for _, term in ipairs(terms) do
      count = count + records.count(term)
    end
    best, total = count < total and terms or best, math.min(count, total)
  end
  for _, term in ipairs(best) do
    for _, number in ipairs(records.latest(term, request.before, request.count)) do
      numbers[#numbers + 1] = number
    end
  end
  if best[2] then
    table.sort(numbers, function(a, b)
      return tonumber(a, 16) > tonumber(b, 16)
    end)
  end
  return { unpack(numbers, 1, math.min(#numbers, request.count)) }, total
end

local function in_order(request)
  local first, numbers = tonumber(meta.fields.history_first) or 1, {}
  local before = meta.number("history_last") + 1
  before = math.min(before, request.before and tonumber(request.before, 16) or before)
  for number = before - 1, math.max(first, before - request.count), -1 do
    numbers[#numbers + 1] = util.sortable(number)
  end
  local older = util.sortable(math.min(first, before))
  for _, number in ipairs(records.latest(records.FAILED, older, request.count - #numbers)) do
    numbers[#numbers + 1] = number
  end
  return numbers, redis.call("HLEN", K.history)
end

local function run(request)
  local choices = choices_in(request)
  local numbers, total = (choices[1] and by_terms or in_order)(request, choices)
  for _, text in ipairs(numbers[1] and redis.call("HMGET", K.history, unpack(numbers)) or {}) do
    call.attach(text)
  end
  return { numbers = util.or_nil(numbers), total = total }
end

return { run = run }
