-- forget: reset a key's failure count.
-- Request key; cancel: also drop its backoff, begun or planned, so that it does not come back;
--         restart: count its attempts from zero again
-- include queue/lua/state.lua
redis.call("HDEL", K.failures, request.key)
local entry = request.cancel and load_entry(request.key)
if entry and entry.state == "backoff" then
  remove_key(request.key, entry)
elseif entry and entry.note.plan and entry.note.plan.to == "backoff" then
  entry.note.plan = nil
  save_entry(request.key, entry)
end
entry = request.restart and load_entry(request.key)
if entry then
  entry.attempts = 0
  save_entry(request.key, entry)
end
