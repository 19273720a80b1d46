-- The lines of those who wait for room. Each throttle has one, and so has each kind of cluster.
--
-- Only a worker can tell who fits, as that may take a placement. So a script that frees room
-- *opens* the line and enqueues the key "Line". Whoever pops it commits the best waiters that fit.
-- Until then nobody who ranks below a waiter may take from that line's accounts.
--
--   lines      zset  "line rank key", in text order: best first
--   opened     hash  line -> "tick cause", until it has been served
--   overrides  zset  throttle -> when its limits next change
--
-- A claim's wait is {ask = what it needs of throttles, rooms = [kinds of cluster], rank, since}.
-- include queue/lua/state.lua
-- include store/lua/ledger.lua
local LINE_KEY, LINE_PRIORITY = "Line", 2 ^ 31
local OVERRIDES_PER_CALL = 200
local KEEP_ROOM_AFTER = tonumber(meta.keep_room_after) or 300000

local opened, newly_opened = read_hash(K.opened), {}

local function line_of(account)
  return is_throttle(account) and account or string.match(account, "^[^/]+")
end

local function lines_of(wait)
  local lines = { unpack(wait.rooms or {}) }
  for throttle in pairs(wait.ask or {}) do
    lines[#lines + 1] = throttle
  end
  return lines
end

local function line_member(line, key, wait)
  return line .. " " .. wait.rank .. " " .. key
end

local function best_in(line)
  return with_prefix(K.lines, line .. " ", 1)[1]
end

local function open_line(line, why)
  set_meta("last_opening", next_tick())
  if not newly_opened[line] and best_in(line) then
    opened[line], newly_opened[line] = int(meta.tick) .. " " .. why, true
    redis.call("HSET", K.opened, line, opened[line])
  end
end

local function open_accounts(charges)
  for account in pairs(charges) do
    open_line(line_of(account), is_throttle(account) and "quota_freed" or "capacity_freed")
  end
end

local function open_lines(wait, why)
  for _, line in ipairs(lines_of(wait)) do
    open_line(line, why)
  end
end

-- By priority, then age. A waiter that stands in line again keeps its age.
local function rank_of(priority, earlier)
  local arrival = earlier and string.sub(earlier.rank, -TICK_WIDTH) or tick_text(next_tick())
  return string.format("%010d", 2 ^ 31 - 1 - priority) .. arrival
end

-- Is room that `ask` would take still to be offered to somebody of a better rank?
local function is_behind(ask, rank)
  for account in pairs(ask) do
    local best = opened[line_of(account)] and best_in(line_of(account))
    if best and string.sub(best, 1, #rank) < rank then
      return true
    end
  end
  return false
end

local function same_wait(a, b)
  local one, other = a.ask or {}, b.ask or {}
  return a.rank == b.rank and not next(growth(one, other)) and not next(growth(other, one))
end

-- Join the lines of `wait`, or with nil leave them all.
local function set_wait(key, claim, wait)
  local earlier = claim.wait
  if earlier then
    for _, line in ipairs(lines_of(earlier)) do
      redis.call("ZREM", K.lines, line_member(line, key, earlier))
    end
    if now - earlier.since >= KEEP_ROOM_AFTER and not (wait and same_wait(wait, earlier)) then
      open_accounts(earlier.ask or {}) -- Room may have been kept for it.
    end
  end
  if wait then
    wait.since = earlier and earlier.since or now
    for _, line in ipairs(lines_of(wait)) do
      redis.call("ZADD", K.lines, 0, line_member(line, key, wait))
    end
  end
  claim.wait = wait
end

local function set_held(claim, charges)
  open_accounts(growth(claim.held, charges))
  book("used", claim.held, -1)
  book("used", charges, 1)
  claim.held = charges
end

-- A throttle's limits were set, or an override has begun or ended.
local function threshold_changed(throttle)
  local changes_at = account_of(throttle).changes_at
  if changes_at then
    redis.call("ZADD", K.overrides, int(changes_at), throttle)
    wake_leader_by(changes_at)
  else
    redis.call("ZREM", K.overrides, throttle)
  end
  open_line(throttle, "threshold_changed")
  deliver(throttle)
end

-- Returns whether more are due.
local function fire_overrides()
  local limit = OVERRIDES_PER_CALL
  local due = redis.call("ZRANGEBYSCORE", K.overrides, "-inf", int(now), "LIMIT", 0, limit)
  for _, throttle in ipairs(due) do
    threshold_changed(throttle)
  end
  return #due == limit
end

-- Every script that changes the store ends with this.
local function close_books()
  if next(newly_opened) then
    cause = "line_opened"
    enqueue(LINE_KEY, LINE_PRIORITY, NEW)
  end
  write_accounts()
  write_log()
end
