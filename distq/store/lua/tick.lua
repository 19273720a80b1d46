-- tick: the queue's tick, and also overrides that begin or end, and statuses left to take in.
-- Request as for the queue's tick
-- Reply   {leading, more, sleep (ms), behind = the log has entries that nobody followed up}
-- Resent  It fires what has fallen due since.
-- include queue/lua/timers.lua
-- include store/lua/reservations.lua
if not may_lead() then
  return { leading = false }
end

function hooks.died(key) -- Or serving the line would kill the next worker.
  local claim = load_claim(key)
  set_wait(key, claim, nil)
  save_claim(key, claim)
end

local more_timers, more_reports, more_overrides = fire_timers(), absorb_reports(), fire_overrides()
close_books()
return {
  leading = true,
  more = more_timers or more_reports or more_overrides,
  sleep = plan_sleep(K.overrides),
  behind = log_head() ~= (meta.cursor or "0-0") or not is_counted(),
}
