-- What permits add to a partition's scripts.
local hooks = require("store.lua.lib.hooks")

function hooks.runners.permit()
  return require("permits.lua.lib.runner")
end

return {}
