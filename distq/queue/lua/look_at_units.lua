-- look_at_units: one unit's status, or one page of the members that are pending.
-- Request unit; or cursor
-- Reply   {status}; or {cursor, pending = [[tick, member]]}
-- include queue/lua/units.lua
if request.unit then
  return { status = load_unit(request.unit).status }
end
local page, pending = redis.call("HSCAN", K.homes, request.cursor, "COUNT", 500), {}
for i = 1, #page[2], 2 do
  local home = cjson.decode(page[2][i + 1])
  local entry = load_entry(home.key)
  if entry.state ~= "dead" and (entry.state ~= "leased" or tonumber(home.tick, 16) > entry.tick) then
    pending[#pending + 1] = { home.tick, page[2][i] }
  end
end
return { cursor = tostring(page[1]), pending = pending }
