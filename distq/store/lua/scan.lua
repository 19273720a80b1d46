-- scan: one page of all rows. The pages are not of one moment: follow the log from before them.
-- Request cursor, after (the head at the page before)
-- Reply   `position()`, with next (the cursor; "0" at the end); or gap, if that page was of
--         another history
-- include store/lua/rows.lua
if request.after and not in_log(request.after) then
  return { gap = true }
end
local page, keys = redis.call("HSCAN", K.versions, request.cursor, "COUNT", 500), {}
for i = 1, #page[2], 2 do
  keys[#keys + 1] = page[2][i]
end
attach_rows(keys)
local result = position()
result.next = tostring(page[1])
return result
