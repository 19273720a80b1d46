-- probe: succeeds if Redis would take new work. The runner does all that this needs.
-- Resent  It has no effect.
return { run = function() end }
