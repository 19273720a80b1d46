-- Waking whoever fires the timers before it planned to wake. That is the leader or, if there is
-- none, a *timekeeper* that `meta` names.
--
--   bell         list  holds a token when the leader has work to do
--   bell:<name>  list  likewise for any other process. It expires, as that may be gone.
local K = require("keys")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")

local KEPT_MS = "60000"

local bell = {}

function bell.ring(name)
  util.notify(K.bell .. ":" .. name)
  redis.call("PEXPIRE", K.bell .. ":" .. name, KEPT_MS)
end

function bell.ring_by(due)
  if due < meta.number("leader_wakes_at") then
    util.notify(K.bell)
  elseif meta.fields.timekeeper and due < meta.number("timekeeper_wakes_at") then
    meta.set("timekeeper_wakes_at", due)
    bell.ring(meta.fields.timekeeper)
  end
end

return bell
