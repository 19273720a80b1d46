-- The lines of those who wait for room.
--
-- A waiter stands in the line of one account that has no room for it. When room is freed, the
-- best waiters that fit get a turn: the room is promised to them and they are made ready. Nobody
-- else is woken, and no newcomer can take what is promised.
--
--   lines      zset  "account rank key", in text order: best first
--   asks       zset  "account resource amount key", in text order: is any ask small enough?
--   unserved   hash  account -> how far its line was served, if that outlasted a script
--   overrides  zset  account -> when its limits next change
--
-- A claim's wait is {ask = charges, account, resource, rank, priority, since}, and also `turn`
-- while room is promised to it, or `resting` while it is out of line after a failed turn.
-- include queue/lua/state.lua
-- include store/lua/ledger.lua
local STEPS_PER_CALL = 300

local steps_left, unserved, was_unserved = STEPS_PER_CALL, read_hash(K.unserved), {}
for name in pairs(unserved) do
  was_unserved[name] = true
end

local function line_member(key, wait)
  return wait.account .. " " .. wait.rank .. " " .. key
end

local function ask_member(key, wait)
  local amount = sortable(wait.ask[wait.account][wait.resource])
  return table.concat({ wait.account, wait.resource, amount, key }, " ")
end

-- What follows `prefix` in the first member after `prefix .. after`. Names have no spaces, and
-- "!" is the character after the space.
local function first_after(zset, prefix, after)
  local from, to = "(" .. prefix .. " " .. after, "(" .. prefix .. "!"
  local member = redis.call("ZRANGEBYLEX", zset, from, to, "LIMIT", 0, 1)[1]
  return member and string.sub(member, #prefix + 2)
end

local function stand_in_line(key, wait)
  redis.call("ZADD", K.lines, 0, line_member(key, wait))
  redis.call("ZADD", K.asks, 0, ask_member(key, wait))
  -- Serving must not have passed its place already.
  if unserved[wait.account] and unserved[wait.account] >= wait.rank then
    unserved[wait.account] = ""
  end
end

local function step_out_of_line(key, wait)
  redis.call("ZREM", K.lines, line_member(key, wait))
  redis.call("ZREM", K.asks, ask_member(key, wait))
end

-- Could anybody in this line be served? The smallest ask for each resource tells.
local function has_hope(name)
  local smallest = first_after(K.asks, name, "")
  while smallest do
    local resource, amount = string.match(smallest, "^(%S+) %d%d%d(%d+)")
    if has_room(name, resource, amount) then
      return true
    end
    smallest = first_after(K.asks, name, resource .. "!")
  end
  return false
end

local freed = {}

local function note_freed(charges)
  for name in pairs(charges) do
    freed[name] = true
  end
end

local function set_held(claim, charges)
  note_freed(growth(claim.held, charges))
  book("used", claim.held, -1)
  book("used", charges, 1)
  claim.held = charges
end

-- Leave the line, or give up the turn. Returns the wait that has ended, if there was one.
local function stop_waiting(key, claim)
  local wait = claim.wait
  if wait and wait.turn then
    book("promised", wait.ask, -1)
    note_freed(wait.ask)
  elseif wait and not wait.resting then
    step_out_of_line(key, wait)
  end
  claim.wait = nil
  return wait
end

-- A waiter that stands in line again keeps its age.
local function start_waiting(key, claim, wait, earlier)
  local arrival = earlier and string.sub(earlier.rank, -TICK_WIDTH) or tick_text(next_tick())
  wait.rank = string.format("%010d", 2 ^ 31 - 1 - wait.priority) .. arrival
  wait.since = earlier and earlier.since or now
  claim.wait = wait
  stand_in_line(key, wait)
end

local function serve_one(key)
  local claim = load_claim(key)
  local wait = claim.wait
  if not has_room(wait.account, wait.resource, wait.ask[wait.account][wait.resource]) then
    return
  end
  step_out_of_line(key, wait)
  local name, resource = shortage(wait.ask)
  if name then
    wait.account, wait.resource = name, resource
    stand_in_line(key, wait)
  else
    wait.turn = true
    book("promised", wait.ask, 1)
    local entry = load_entry(key)
    if not entry or entry.state ~= "leased" then -- else the commit under way will use the turn
      enqueue(key, wait.priority, NEW)
    end
  end
  save_claim(key, claim)
end

-- Serve the lines of the accounts that have gained room. They are merged by rank, as a waiter
-- may need several of them. What this call has no steps for, the leader carries on.
local function serve_lines()
  for name in pairs(freed) do
    unserved[name], freed[name] = has_hope(name) and "" or nil, nil
  end
  while steps_left > 0 and next(unserved) and is_counted() do
    local best, best_account
    for name, served in pairs(unserved) do
      steps_left = steps_left - 1
      local waiter = has_hope(name) and first_after(K.lines, name, served)
      if not waiter then
        unserved[name] = nil
      elseif not best or waiter < best then
        best, best_account = waiter, name
      end
    end
    if best then
      unserved[best_account] = best
      serve_one(string.match(best, " (.+)$"))
    end
  end
end

-- The account's limits were set, or an override has begun or ended.
local function limits_changed(name)
  local changes_at = account_of(name).changes_at
  if changes_at then
    redis.call("ZADD", K.overrides, int(changes_at), name)
    wake_leader_by(changes_at)
  else
    redis.call("ZREM", K.overrides, name)
  end
  freed[name] = true
end

-- Every script that changes the store ends with this.
local function close_books()
  serve_lines()
  for name in pairs(was_unserved) do
    if not unserved[name] then
      redis.call("HDEL", K.unserved, name)
    end
  end
  for name, served in pairs(unserved) do
    redis.call("HSET", K.unserved, name, served)
  end
  if next(unserved) and is_counted() then
    wake_leader_by(now)
  end
  write_accounts()
  write_log()
end
