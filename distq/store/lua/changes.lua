-- changes: the log entries after one, and the present rows of the keys that they name.
-- Request after (an entry's id), usage (also send the accounts' totals, with the last page),
--         ahead {id: [keys]} (later entries that the reader counts on, with the keys whose rows it
--         has worked out for itself)
-- Reply   `position()`, with entries [[id, changes as JSON]], or gap if the log does not go on
--         from there. Once the last entry is the head, the reader has the exact present state,
--         and also gets opened (see line.lua) and objects (how many there are).
-- include store/lua/rows.lua
local KEYS_PER_PAGE = 500

local result, keys, listed, wants_object = position(), {}, {}, {}
result.entries = {}
local known = {}
for id, its_keys in pairs(request.ahead or {}) do
  if not in_log(id) then
    result.gap = true
    return result
  end
  known[id] = {}
  for _, key in ipairs(its_keys) do
    known[id][key] = true
  end
end

local last = request.after
while last ~= result.head and #keys < KEYS_PER_PAGE and #result.entries < KEYS_PER_PAGE do
  local entry = redis.call("XRANGE", K.log, "(" .. last, "+", "COUNT", 1)[1]
  local logged = entry and cjson.decode(entry[2][2])
  if not logged or logged.after ~= last then
    result.gap = true
    return result
  end
  for _, how in ipairs({ "put", "removed", "touched" }) do
    for _, key in ipairs(logged[how]) do
      wants_object[key] = wants_object[key] or how ~= "touched"
      if not listed[key] and not (known[entry[1]] and known[entry[1]][key]) then
        keys[#keys + 1], listed[key] = key, true
      end
    end
  end
  last = entry[1]
  table.insert(result.entries, { last, entry[2][2] })
end
attach_rows(keys, wants_object)
if last == result.head then
  result.opened, result.usage = read_hash(K.opened), request.usage and read_hash(K.usage)
  result.objects = redis.call("HLEN", K.versions)
end
return result
