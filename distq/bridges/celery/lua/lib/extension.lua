-- What the bridge to Celery adds to a partition's scripts.
local hooks = require("store.lua.lib.hooks")

function hooks.runners.celery()
  return require("bridges.celery.lua.lib.runner")
end

return {}
