-- How a lease ends.
--
--   events  zset  event -> the sequence number when it last came, kept only while there are leases
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local entries = require("queue.lua.lib.entries")
local hooks = require("queue.lua.lib.hooks")

local leases = {}

-- Did one of these events come since the key was leased? If the record has been trimmed since,
-- assume so: that costs an attempt, where the opposite would lose a wake-up.
local function missed_event(entry, events)
  for _, event in ipairs(events) do
    local last = tonumber(redis.call("ZSCORE", K.events, event)) or meta.number("events_trimmed")
    if last > entry.sequence then
      return true
    end
  end
  return false
end

-- End a lease as `Ending` in requests.py describes. A deferred ending also has the time `at` which
-- it was asked for.
function leases.close(key, entry, ending)
  local state = require("queue.lua.lib.state") -- Most leases end in `finish`, without it.
  ending = ending.to == "done" and entry.note.deferred or ending
  if ending.to == "back" then
    entry.attempts = entry.attempts - 1
    return state.make_ready(key, entry, "handed_back", true)
  end
  local cause = ending.cause or "attempt_failed"
  entry.lapses, entry.healthy = 0, ending.healthy and entry.attempts or entry.healthy
  if ending.to == "done" and hooks.finished[1] then
    for _, finished in ipairs(hooks.finished) do
      finished(key, entry)
    end
  elseif entry.note.dirty and not ending.ignore_dirty then
    entry.attempts, entry.first = 0, 0
    state.make_ready(key, entry, "added")
  elseif ending.to == "done" then
    state.remove(key, entry)
  elseif ending.to == "dead" then
    state.make_dead(key, entry, cause, ending.reason)
  elseif ending.to == "backoff" or missed_event(entry, ending.events or {}) then
    state.make_backoff(key, entry, cause, (ending.at or call.now) + ending.backoff, ending.reason)
  else
    state.make_parked(key, entry, cause, ending)
  end
end

-- Whether the token holds them all, and none has a note. Ending those as done only removes them.
function leases.are_plain(keys, token)
  local suffix = " " .. token .. " "
  for _, text in ipairs(redis.call("HMGET", K.entries, unpack(keys))) do
    if not text or string.sub(text, -#suffix) ~= suffix then
      return false
    end
  end
  return not hooks.finished[1]
end

function leases.remove_plain(keys)
  redis.call("ZREM", K.leased, unpack(keys))
  redis.call("HDEL", K.entries, unpack(keys))
end

-- End leases as done. Returns the positions, from 0, of those that had passed on.
function leases.finish(keys, tokens)
  local lost, leaving, unhooked = {}, {}, not hooks.finished[1]
  local token, suffix
  for i, text in ipairs(redis.call("HMGET", K.entries, unpack(keys))) do
    if tokens[i] ~= token then
      token, suffix = tokens[i], " " .. tokens[i] .. " "
    end
    if text and unhooked and string.sub(text, -#suffix) == suffix then -- It has no note.
      leaving[#leaving + 1] = keys[i]
    else
      local entry = entries.held(keys[i], token)
      if entry then
        leases.close(keys[i], entry, { to = "done" })
      else
        lost[#lost + 1] = i - 1
      end
    end
  end
  if leaving[1] then
    leases.remove_plain(leaving)
  end
  return lost
end

return leases
