-- recheck: give outdated decisions another cycle, and waiters that would fit another look.
-- Request keys [[key, version, priority, cause, whether to open its lines instead]],
--         cursor (the log is now followed up to this entry)
-- include store/lua/queueing.lua
-- include store/lua/line.lua
for _, job in ipairs(request.keys) do
  local key, version, priority, why, in_line = unpack(job)
  local wait = version_of(key) == version and load_claim(key).wait
  local entry = wait and wait.ask and load_entry(key)
  cause = why
  if wait and in_line then
    open_lines(wait, why)
  elseif entry and entry.state == "parked" then
    make_ready(key, entry) -- Its line is served by what it asked for, so that must not lag.
  elseif version_of(key) == version and not in_line then
    recheck(key, priority)
  end
end
if request.cursor then
  set_meta("cursor", request.cursor)
end
close_books()
