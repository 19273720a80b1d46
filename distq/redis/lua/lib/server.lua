-- What INFO says of this server. It says nothing on fakeredis, or if an ACL denies it.
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")

local FRESH_FOR_MS = 1000

local server = {}
local sections = {}

-- The text is up to a second old, or `fresh_for` ms, so that a call seldom pays for it.
function server.info(section, fresh_for)
  local known = sections[section]
  if not known or math.abs(call.server_now - known.at) >= (fresh_for or FRESH_FOR_MS) then
    local text = redis.pcall("INFO", section)
    known = { at = call.server_now, text = type(text) == "string" and text or "" }
    known.is_refused = type(text) ~= "string"
    sections[section] = known
  end
  return known.text
end

function server.field(section, name)
  return string.match(server.info(section), "\n" .. name .. ":([^\r]*)")
end

local evicts_by = util.memoized(function(info)
  local policy = string.match(info, "\nmaxmemory_policy:([^\r]*)") or "noeviction"
  return policy ~= "noeviction" and not string.find(info, "\nmaxmemory:0\r", 1, true)
end)

-- Whether a key could be dropped before its time, just for having one.
function server.is_known_to_evict()
  return evicts_by(server.info("memory"))
end

-- A server that will not say is taken to do so.
function server.evicts()
  return server.is_known_to_evict() or sections.memory.is_refused
end

return server
