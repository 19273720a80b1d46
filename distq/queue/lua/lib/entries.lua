-- The keys of a queue. Each has one entry, and is in the one zset that its entry's state names.
--
--   entries  hash  key -> entry (see `decode`)
--   ready    zset  arrival .. key, scored by priority and lane; ties sort by the arrival prefix
--   leased   zset  key -> when its lease lapses
--   backoff  zset  key -> when it is ready again
--   parked   zset  key -> when it is ready again if no event comes
--   waiting  zset  key -> since when it has lacked members (see units.lua)
--   dead     zset  key -> when it died
--   waiters  zset  event .. sequence .. key, in text order: the parked keys that each event wakes
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")

-- An entry is a line of text, as a queue may hold millions:
--
--   priority lane arrival since|state attempts lapses first sequence token note
--
-- A key that is ready and was never popped has only the part before the bar. Batches rely on that,
-- and on the token's position, to get by without decoding. Rare details go in `note`, as JSON:
--   dirty     it was added while leased (stored as "again")
--   deferred  the ending that `done` will carry out (stored as "plan")
--   forgiven  see lapses.lua (stored as "excused")
--   events, not_before, timer and reason
-- A move to another state empties the note. Two more are stored in it, but stay with the entry:
--   group     see groups.lua
--   healthy   the last attempt that asked to be run again, and did not fail
local ORDER, PROGRESS = "%d %d %d %d", "|%s %d %d %d %d %s "

local entries = {
  ORDER = ORDER,
  PROGRESS = PROGRESS,
  -- The lanes. New work goes before the re-checks of its priority.
  NEW = 0,
  RECHECK = 1,
  SEQUENCE_WIDTH = 12,
  ZSETS = {
    ready = K.ready,
    leased = K.leased,
    backoff = K.backoff,
    parked = K.parked,
    waiting = K.waiting,
    dead = K.dead,
  },
}

function entries.new(priority, lane)
  return {
    priority = priority,
    lane = lane,
    arrival = 0,
    attempts = 0,
    lapses = 0,
    since = call.now,
    first = 0,
    sequence = 0,
    token = "",
    note = {},
  }
end

function entries.decode(text)
  if not text then
    return nil
  end
  local priority, lane, arrival, since, at = string.match(text, "^(%S+) (%d) (%d+) ([^|]+)()")
  local state, attempts, lapses, first, sequence, token, note =
    string.match(text, "^|(%a+) (%d+) (%d+) (%S+) (%d+) (%S*) (.*)$", at)
  note = note
      and note ~= ""
      and util.renamed(
        cjson.decode(note),
        { again = "dirty", plan = "deferred", excused = "forgiven" }
      )
    or {}
  local group, healthy = note.group, note.healthy
  note.group, note.healthy = nil, nil
  return {
    priority = priority + 0,
    lane = lane + 0,
    arrival = arrival + 0,
    since = since + 0,
    state = state or "ready",
    attempts = (attempts or 0) + 0,
    lapses = (lapses or 0) + 0,
    first = (first or 0) + 0,
    sequence = (sequence or 0) + 0,
    token = token or "",
    note = note,
    group = group,
    healthy = healthy,
  }
end

function entries.encode(entry)
  local text = string.format(ORDER, entry.priority, entry.lane, entry.arrival, entry.since)
  if entry.state == "ready" and entry.attempts + entry.lapses == 0 and not entry.group then
    return text
  end
  local healthy = entry.healthy and entry.healthy <= entry.attempts and entry.healthy or nil
  local note = (next(entry.note) or entry.group or healthy)
    and util.renamed(entry.note, { dirty = "again", deferred = "plan", forgiven = "excused" })
  if note then
    note.group, note.healthy = entry.group, healthy
  end
  return text
    .. string.format(
      PROGRESS,
      entry.state,
      entry.attempts,
      entry.lapses,
      entry.first,
      entry.sequence,
      entry.token
    )
    .. (note and cjson.encode(note) or "")
end

function entries.load(key)
  return entries.decode(redis.call("HGET", K.entries, key))
end

function entries.save(key, entry)
  redis.call("HSET", K.entries, key, entries.encode(entry))
end

-- The entry, if `token` is its present lease.
function entries.held(key, token)
  local entry = entries.load(key)
  return entry and entry.state == "leased" and entry.token == token and entry or nil
end

function entries.score(priority, lane)
  return lane - 2 * priority
end

-- From a key to its member in the zset of its state, and back.
function entries.member_of(key, entry)
  return entry.state == "ready" and util.sortable(entry.arrival) .. key or key
end

function entries.key_of(member, state)
  return state == "ready" and string.sub(member, entries.SEQUENCE_WIDTH + 1) or member
end

function entries.depth(state)
  local grouped = state == "ready" and meta.fields.has_groups and redis.call("ZCARD", K.grouped)
  return redis.call("ZCARD", entries.ZSETS[state]) + (grouped or 0)
end

-- The length keeps one name from being the start of another.
function entries.name_prefix(name)
  return #name .. ":" .. name
end

-- A parked key's member in `waiters`.
function entries.subscription(key, entry, event)
  return entries.name_prefix(event) .. util.sortable(entry.sequence) .. key
end

return entries
