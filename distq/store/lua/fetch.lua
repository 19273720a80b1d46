-- fetch: the rows of some keys and of their seeds; or one page of the policies' rows.
-- Request keys; or after (the last policy's key so far, or "")
-- Reply   `position()`, with after (if more policies follow)
-- include store/lua/rows.lua
local POLICIES_PER_PAGE = 500

local result, keys = position(), {}
local function add_group(group, after, limit)
  local from, to = "(" .. group .. " " .. after, "(" .. group .. "!"
  for _, member in ipairs(redis.call("ZRANGEBYLEX", K.groups, from, to, "LIMIT", 0, limit)) do
    keys[#keys + 1] = string.sub(member, #group + 2)
  end
end

if request.after then
  add_group("policy", request.after, POLICIES_PER_PAGE)
  result.after = keys[POLICIES_PER_PAGE]
else
  -- Keys start with a capital, so any seed's member sorts before the policies.
  local any_seeds = redis.call("ZRANGEBYLEX", K.groups, "-", "(policy", "LIMIT", 0, 1)[1]
  for _, key in ipairs(request.keys) do
    keys[#keys + 1] = key
    if any_seeds then
      add_group(key, "", -1)
    end
  end
end
attach_rows(keys)
return result
