-- push: each key is leased once more, whatever it was waiting for.
-- Request keys, priorities (a list beside keys; absent means all zero)
-- include queue/lua/state.lua
local priorities = request.priorities or {}
for i, key in ipairs(request.keys) do
  enqueue(key, priorities[i] or 0, NEW)
end
