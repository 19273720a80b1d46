-- troubles: one page of the keys that are dead or backing off, with the reason if they have one.
-- Request part (dead or backoff), cursor
-- Reply   {cursor, reasons = {key: text}}
-- include queue/lua/state.lua
local page, reasons = redis.call("ZSCAN", PLACES[request.part], request.cursor, "COUNT", 500), {}
for i = 1, #page[2], 2 do
  reasons[page[2][i]] = load_entry(page[2][i]).note.reason
end
return { cursor = tostring(page[1]), reasons = reasons }
