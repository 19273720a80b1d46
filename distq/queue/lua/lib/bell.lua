-- Waking the leader before it planned to wake.
--
--   bell  list  holds a token when the leader has work to do
local K = require("keys")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")

local bell = {}

function bell.ring_by(due)
  if due < meta.number("leader_wakes_at") then
    util.notify(K.bell)
  end
end

return bell
