-- recount: correct claims after a change to what throttles select.
-- Request nonce, epoch, fixes [{key, version, charges}], last (no more fixes follow),
--         after (the log entry that the fixes, or the call before, went by)
-- Reply   {head}; nothing if there is no point in going on
-- Resent  The same charges are set again.
-- A key whose version has changed is skipped: whoever changed it charged it under this epoch.
-- include store/lua/line.lua
if request.epoch ~= meta.epoch or is_counted() or not in_log(request.after) then
  return
end
for _, fix in ipairs(request.fixes) do
  if fix.version == version_of(fix.key) then
    local claim = load_claim(fix.key)
    set_held(claim, fix.charges)
    save_claim(fix.key, claim)
  end
end
if request.last then
  set_meta("counted", request.epoch)
end
close_books()
return { head = log_head() }
