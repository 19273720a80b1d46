-- Telling a key that kills its workers from one that was merely leased during an outage.
--
-- `entry.lapses` counts those since a lease last ended. The first may be another key's doing, as
-- they shared a batch. After it the key is leased alone, so the further ones are its own, unless
-- the lease is `forgiven`. A lone lease starts out so, as the pop's reply may never arrive, and a
-- renewal shows that it did.
local entries = require("queue.lua.lib.entries")
local state = require("queue.lua.lib.state")

local LONE_LAPSES = 3

local lapses = {}

function lapses.lapse(key, entry)
  local counts = not entry.note.forgiven
  entry.lapses = entry.lapses + (counts and 1 or 0)
  if counts and entry.lapses > LONE_LAPSES and not entry.note.dirty then
    local reason = "its lease lapsed " .. LONE_LAPSES .. " times while it was held alone"
    state.make_dead(key, entry, "lease_lapsed", reason)
  else
    state.make_ready(key, entry, "lease_lapsed", true)
  end
end

-- The holder is alive, and could not reach Redis. If its lease has lapsed already, take that back.
function lapses.forgive(key, token)
  local held = entries.held(key, token)
  local entry = held or entries.load(key)
  if held then
    entry.note.forgiven = true
  elseif entry and entry.lapses > 0 then
    entry.lapses = entry.lapses - 1
  else
    return
  end
  if entry.state == "dead" then
    state.make_ready(key, entry, "lapse_excused", true)
  else
    entries.save(key, entry)
  end
end

return lapses
