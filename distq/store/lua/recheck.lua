-- recheck: give outdated decisions another cycle, behind new work and without cutting a backoff.
-- Request keys [[key, version, priority]], cursor (the log is now followed up to this entry)
-- A key that is leased is left alone: the leader looks at it again when its commit is logged.
-- include queue/lua/state.lua
for _, job in ipairs(request.keys) do
  local key, version, priority = job[1], job[2], job[3]
  if redis.call("HGET", K.versions, key) == version then
    local entry = load_entry(key)
    if not entry then
      make_ready(key, new_entry(priority, RECHECK))
    elseif entry.state == "parked" then
      entry.priority = priority
      wake(key, entry)
    end
  end
end
if request.cursor then
  set_meta("cursor", request.cursor)
end
