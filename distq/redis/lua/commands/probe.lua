-- probe: succeeds if dispatch.lua's checks do: of the format, and that Redis would take new work.
-- Resent  It has no effect.
return { run = function() end }
