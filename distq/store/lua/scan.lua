-- scan: one page of all rows. The pages are not of one moment: follow the log from before them.
-- Request cursor
-- Reply   `position()`, with next (the cursor; "0" at the end)
-- include store/lua/rows.lua
local page, keys = redis.call("HSCAN", K.versions, request.cursor, "COUNT", 500), {}
for i = 1, #page[2], 2 do
  keys[#keys + 1] = page[2][i]
end
attach_rows(keys)
local result = position()
result.next = tostring(page[1])
return result
