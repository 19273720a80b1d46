-- A text-ordered zset whose members are lists: each is a prefix, and then an entry.
--
-- The front of each list is read once, and writes are gathered. A node that is woken and put back
-- to sleep in one call therefore costs no command.
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")

local ordered = {}

function ordered.open(key)
  local set, fronts, unsaved, has_unsaved = {}, {}, {}, {}

  function set.save()
    local added, removed = {}, {}
    for member, is_added in pairs(unsaved) do
      local list = is_added and added or removed
      list[#list + 1] = is_added and "0" or nil
      list[#list + 1] = member
    end
    util.call_with_all("ZREM", key, removed)
    util.call_with_all("ZADD", key, added)
    unsaved, has_unsaved = {}, {}
  end

  -- What is known of the list, which is at least `count` entries unless it `is_whole`.
  function set.front(prefix, count)
    local front = fronts[prefix]
    if not (front and (front[count] or front.is_whole)) then
      if has_unsaved[prefix] then
        set.save()
      end
      local from, to, size = "(" .. prefix, "(" .. prefix .. "\255", count > 2 and 4 * count or 3
      front = redis.call("ZRANGEBYLEX", key, from, to, "LIMIT", "0", util.int(size))
      for i = 1, #front do
        front[i] = string.sub(front[i], #prefix + 1)
      end
      fronts[prefix], front.is_whole = front, #front < size
    end
    return front
  end

  function set.note_empty(prefix)
    fronts[prefix] = fronts[prefix] or not has_unsaved[prefix] and { is_whole = true } or nil
  end

  -- The entry must be absent if it `is_added`, and present if not.
  function set.change(prefix, entry, is_added)
    local member, front, at = prefix .. entry, fronts[prefix], 1
    has_unsaved[prefix] = true
    if unsaved[member] == not is_added then
      unsaved[member] = nil
    else
      unsaved[member] = is_added
    end
    while front and front[at] and front[at] ~= entry and not (is_added and entry < front[at]) do
      at = at + 1
    end
    if front and is_added and (front[at] or front.is_whole) then
      table.insert(front, at, entry)
    elseif front and front[at] then
      table.remove(front, at)
    end
  end

  call.on_flush(set.save)
  return set
end

return ordered
