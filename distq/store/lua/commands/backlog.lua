-- backlog: what is left to do.
-- Reply  the fields of `Backlog` in backlog.py
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local epoch = require("store.lua.lib.epoch")
local hooks = require("store.lua.lib.hooks")
local log = require("store.lua.lib.log")

local function run()
  local now = util.int(call.now)
  local backlog = {
    ready = redis.call("ZCARD", K.ready),
    leased = redis.call("ZCARD", K.leased),
    backoff = redis.call("ZCARD", K.backoff),
    due = redis.call("ZCOUNT", K.parked, "-inf", now)
      + redis.call("ZCOUNT", K.overrides, "-inf", now)
      + redis.call("HLEN", K.reports),
    undelivered = 0,
    stale = false,
    unprocessed = log.head() ~= log.cursor() or not epoch.is_counted(),
    leader = redis.call("EXISTS", K.leader) == 1,
    paused = meta.fields.paused == "1",
    objects = redis.call("HLEN", K.versions),
  }
  hooks.call("backlog", backlog)
  return backlog
end

return { run = run }
