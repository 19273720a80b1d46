-- tick: stand for leader and, if elected, fire the timers that are due.
-- Reply   {leading, more, sleep (ms)}
-- Resent  It fires what has fallen due since.
local timers = require("queue.lua.lib.timers")

local function run(request)
  if not timers.may_lead(request.candidacy) then
    return { leading = false }
  end
  local more = timers.fire()
  return { leading = true, more = more, sleep = timers.sleep(request.candidacy) }
end

return { run = run }
