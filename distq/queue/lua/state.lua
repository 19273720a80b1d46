-- The state machine behind every queue. A key has one entry, and is in the one place that its
-- entry's state names.
--
--   entries   hash  key -> entry (see `decode`)
--   ready     zset  arrival .. key, scored by priority and lane; ties sort by the arrival prefix
--   leased    zset  key -> when its lease lapses
--   backoff   zset  key -> when it is ready again
--   parked    zset  key -> when it is ready again if no event comes
--   waiting   zset  key -> since when it has lacked members (see units.lua)
--   dead      zset  key -> when it died
--   waiters   zset  event .. tick .. key, in text order: the parked keys that each event wakes
--   marker    list  holds a token while keys are ready; a blocked pop waits on it
--   bell      list  holds a token when the leader has work before it planned to wake
--   moves     hash  "place cause" -> how many keys have moved there for that reason
local NEW, RECHECK = 0, 1 -- lanes
local TICK_WIDTH = 12
local KINDS_OF_MOVE = 256 -- callers name events, so their number needs a bound

-- What a file that builds on this one may set:
--   divert(key, entry)    returns true if it has put the key elsewhere than ready or backoff
--   leased(keys)          returns a list of what to tell the holder besides
--   finished(key, entry)  takes over when a lease ends as done
--   died(key), removed(key) (by an operator)
--   before_pop()          returns true if it has more to do at the next pop
local hooks = {}

-- Why keys are moving. Set it before moving any.
local cause, moves = "added", {}

local function count_move(place, count)
  local field = place .. " " .. cause
  moves[field] = (moves[field] or 0) + (count or 1)
end

table.insert(finishers, function()
  for field, count in pairs(moves) do
    local is_new = redis.call("HINCRBY", K.moves, field, count) == count
    if is_new and redis.call("HLEN", K.moves) > KINDS_OF_MOVE then
      redis.call("HDEL", K.moves, field)
      redis.call("HINCRBY", K.moves, string.match(field, "^%a+") .. " other", count)
    end
  end
end)

-- One counter orders arrivals, pops, parks and events.
local function next_tick()
  set_meta("tick", meta_number("tick") + 1)
  return meta.tick
end

local function tick_text(tick)
  return string.format("%012x", tick)
end

-- An entry is a line of text, as a queue may hold millions:
--
--   priority lane arrival since|state attempts lapses first tick token note
--
-- A key that is ready and was never popped has only the first half. Batches rely on that, and on
-- the token's place, to get by without decoding. Rare details go in `note`, as JSON: `again`
-- (added while leased), `plan` (what `done` will do), `excused` (see lapses.lua), `events`,
-- `not_before`, `reason`.
local ORDER, PROGRESS = "%d %d %d %d", "|%s %d %d %d %d %s "

local function decode(text)
  if not text then
    return nil
  end
  local priority, lane, arrival, since, at = string.match(text, "^(%S+) (%d) (%d+) ([^|]+)()")
  local state, attempts, lapses, first, tick, token, note =
    string.match(text, "^|(%a+) (%d+) (%d+) (%S+) (%d+) (%S*) (.*)$", at)
  return {
    priority = priority + 0, lane = lane + 0, arrival = arrival + 0, since = since + 0,
    state = state or "ready", attempts = (attempts or 0) + 0, lapses = (lapses or 0) + 0,
    first = (first or 0) + 0, tick = (tick or 0) + 0, token = token or "",
    note = note and note ~= "" and cjson.decode(note) or {},
  }
end

local function encode(entry)
  local text = string.format(ORDER, entry.priority, entry.lane, entry.arrival, entry.since)
  if entry.state == "ready" and entry.attempts + entry.lapses == 0 then
    return text
  end
  return text .. string.format(
    PROGRESS, entry.state, entry.attempts, entry.lapses, entry.first, entry.tick, entry.token
  ) .. (next(entry.note) and cjson.encode(entry.note) or "")
end

local function load_entry(key)
  return decode(redis.call("HGET", K.entries, key))
end

local function save_entry(key, entry)
  redis.call("HSET", K.entries, key, encode(entry))
end

-- The entry, if `token` is its present lease.
local function held_entry(key, token)
  local entry = load_entry(key)
  return entry and entry.state == "leased" and entry.token == token and entry or nil
end

local PLACES = {
  ready = K.ready, leased = K.leased, backoff = K.backoff, parked = K.parked,
  waiting = K.waiting, dead = K.dead,
}

local function score_of(priority, lane)
  return lane - 2 * priority
end

local function member_of(key, entry)
  return entry.state == "ready" and tick_text(entry.arrival) .. key or key
end

-- The length keeps one name from being the start of another.
local function name_prefix(name)
  return #name .. ":" .. name
end

local function waiter_of(key, entry, event)
  return name_prefix(event) .. tick_text(entry.tick) .. key
end

local function leave_place(key, entry)
  if entry.state then
    redis.call("ZREM", PLACES[entry.state], member_of(key, entry))
    for _, event in ipairs(entry.note.events or {}) do
      redis.call("ZREM", K.waiters, waiter_of(key, entry, event))
    end
  end
  entry.state, entry.token, entry.tick, entry.note = nil, "", 0, {}
end

local function remove_key(key, entry)
  leave_place(key, entry)
  redis.call("HDEL", K.entries, key)
end

local function wake_leader_by(due)
  if due < meta_number("leader_wakes_at") then
    ring(K.bell)
  end
end

-- Put a key that has left its place in a new one.
local function enter(place, key, entry, score)
  entry.state = place
  redis.call("ZADD", PLACES[place], int(score), member_of(key, entry))
  save_entry(key, entry)
end

local function move(place, key, entry, score, note)
  leave_place(key, entry)
  entry.note = note or {}
  enter(place, key, entry, score)
  count_move(place)
end

-- With `keep_turn`, the key goes back to where it stood among its equals.
local function make_ready(key, entry, keep_turn)
  if hooks.divert and hooks.divert(key, entry) then
    return
  elseif entry.state ~= "ready" then
    count_move("ready")
  end
  leave_place(key, entry)
  if not keep_turn then
    entry.arrival, entry.since = next_tick(), now
  end
  enter("ready", key, entry, score_of(entry.priority, entry.lane))
  ring(K.marker)
end

local function make_backoff(key, entry, due, reason)
  if due <= now then
    make_ready(key, entry)
  elseif not (hooks.divert and hooks.divert(key, entry)) then
    move("backoff", key, entry, due, { reason = reason })
    wake_leader_by(due)
  end
end

local function make_dead(key, entry, reason)
  move("dead", key, entry, now, { reason = reason })
  if hooks.died then
    hooks.died(key)
  end
end

-- A parked key's wait is over, though not its backoff.
local function wake(key, entry)
  make_backoff(key, entry, entry.note.not_before)
end

local function new_entry(priority, lane)
  return {
    priority = priority, lane = lane, arrival = 0, attempts = 0, lapses = 0, since = now,
    first = 0, tick = 0, token = "", note = {},
  }
end

-- See to it that the key is leased once more, from now on.
local function enqueue(key, priority, lane)
  local entry = load_entry(key)
  if entry and entry.state == "leased" then
    entry.lane = entry.note.again and math.min(entry.lane, lane) or lane
    entry.priority, entry.note.again = priority, true
    save_entry(key, entry)
  elseif entry and entry.state == "ready" then
    if priority ~= entry.priority or lane < entry.lane then
      entry.priority, entry.lane = priority, math.min(entry.lane, lane)
      make_ready(key, entry, true)
    end
  else
    if entry then
      leave_place(key, entry)
    end
    make_ready(key, new_entry(priority, lane))
  end
end
