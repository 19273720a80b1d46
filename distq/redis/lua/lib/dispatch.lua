-- Runs a command: only on the caller's format, and once however often it is sent.
--
--   calls  hash  caller -> "<its last call's number> <when> <the reply>"
--
-- If the envelope's `replicas` or `knows_limits` is out of date, the caller must count the
-- replicas itself, or one is lost, the reply begins with a line
-- "!<replicas> <has limits> <must count> <this server's run id, if a replica is lost>".
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")

local REMEMBER_MS = 300000

local function earlier_reply(envelope)
  local last = redis.call("HGET", K.calls, envelope.caller)
  local number, rest = string.match(last or "0 0 ", "^(%d+) %d+ ()")
  return tonumber(number) >= envelope.number and string.sub(last, rest)
end

local function remember(envelope, result)
  local entry = string.format("%d %d ", envelope.number, call.server_now) .. result
  if redis.call("HSET", K.calls, envelope.caller, entry) == 1 then
    -- Each new caller clears out a few that went silent, which bounds the hash.
    local sample = redis.call("HRANDFIELD", K.calls, 4, "WITHVALUES")
    for i = 1, #sample, 2 do
      if tonumber(string.match(sample[i + 1], "^%d+ (%d+)")) < call.server_now - REMEMBER_MS then
        redis.call("HDEL", K.calls, sample[i])
      end
    end
  end
end

-- A full Redis judges a Function by its flags, and an EVAL by its first write, so neither stops
-- half-way. The first of these writes is never let through, and the second always.
local function declare(effect)
  if effect == "adds" then
    redis.call("HSETNX", K.meta, "format", string.format("%d", call.envelope.format))
  elseif effect == "moves" then
    redis.call("HDEL", K.meta, "")
  end
end

-- Without its limits, a partition would admit everything.
local function pause_if_limits_are_lost(envelope)
  if envelope.knows_limits and not (meta.fields.has_limits or meta.fields.has_lost_limits) then
    meta.set("has_lost_limits", "1")
    meta.set("paused", "1")
  end
end

local function news(envelope)
  local needed, are_hidden, doubted
  if envelope.replicas then
    local replicas = require("redis.lua.lib.replicas")
    needed, are_hidden = replicas.needed()
    doubted = replicas.primary_in_doubt()
  end
  local has_limits = (meta.fields.has_limits or meta.fields.has_lost_limits) ~= nil
  if
    are_hidden
    or doubted
    or needed ~= envelope.replicas
    or (has_limits and envelope.knows_limits == false)
  then
    local limits, hidden = has_limits and 1 or 0, are_hidden and 1 or 0
    return string.format("!%d %d %d %s\n", needed or -1, limits, hidden, doubted or "")
  end
end

local dispatch = {}

function dispatch.run(command, effect, is_eval)
  local envelope = call.envelope
  local format, reply = tonumber(meta.fields.format) or envelope.format, call.reply
  if format > envelope.format then
    return redis.error_reply("DISTQ_FORMAT " .. meta.fields.format)
  end
  -- A migration that has yet to begin is at the position that is the older format's number.
  local position = meta.fields.migrating or (format < envelope.format and meta.fields.format) or nil
  if position ~= envelope.migrating then
    return redis.error_reply("DISTQ_MIGRATE " .. (position or ""))
  end
  reply[1] = envelope.caller and earlier_reply(envelope) or false
  if not reply[1] then
    if is_eval or (effect == "adds" and not meta.fields.format) then
      declare(effect)
    end
    if effect ~= "reads" and not position then
      pause_if_limits_are_lost(envelope)
    end
    reply[1] = cjson.encode(command.run(envelope.request) or {})
    call.run_postponed()
    if envelope.caller then
      remember(envelope, reply[1])
    end
  elseif is_eval then
    declare("moves")
  end
  local line = news(envelope)
  call.flush()
  reply[1] = line and line .. reply[1] or reply[1]
  -- The WAIT that follows covers only what precedes its own connection's last write.
  if envelope.durable then
    declare("moves")
    redis.call("HINCRBY", K.meta, "waits", 1)
  end
  return reply
end

return dispatch
