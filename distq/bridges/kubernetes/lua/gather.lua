-- gather: the rows of keys that are to be delivered, and of their seeds.
-- Request keys
-- Reply   {due = [the keys that are due for a cycle, whose commit will deliver them]}
-- include queue/lua/state.lua
-- include store/lua/rows.lua
local keys, due = {}, {}
for _, key in ipairs(request.keys) do
  keys[#keys + 1] = key
  for _, seed in ipairs(with_prefix(K.groups, key .. " ")) do
    keys[#keys + 1] = seed
  end
  local entry = load_entry(key)
  if entry and entry.state ~= "parked" and entry.state ~= "dead" then
    due[#due + 1] = key
  end
end
attach_rows(keys)
return { due = due }
