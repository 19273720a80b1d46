-- Telling a key that kills its workers from one that was merely leased during an outage.
--
-- `entry.lapses` counts those since a lease last ended. The first may be another key's doing, as
-- they shared a batch. After it the key is leased alone, so the further ones are its own, unless
-- the lease is `excused`. A lone lease starts out so, as the pop's reply may never arrive, and a
-- renewal shows that it did.
-- include queue/lua/state.lua
local LONE_LAPSES = 3

local function lapse(key, entry)
  local counts = not entry.note.excused
  entry.lapses = entry.lapses + (counts and 1 or 0)
  if counts and entry.lapses > LONE_LAPSES and not entry.note.again then
    make_dead(key, entry, "its lease lapsed " .. LONE_LAPSES .. " times while it was held alone")
  else
    make_ready(key, entry, true)
  end
end

-- The holder is alive, and could not reach Redis. If its lease has lapsed already, take that back.
local function excuse(key, token)
  local held = held_entry(key, token)
  local entry = held or load_entry(key)
  if held then
    entry.note.excused = true
  elseif entry and entry.lapses > 0 then
    entry.lapses = entry.lapses - 1
  else
    return
  end
  if entry.state == "dead" then
    cause = "lapse_excused"
    make_ready(key, entry, true)
  else
    save_entry(key, entry)
  end
end
