-- How a lease ends.
--
--   events  zset  event -> the tick when it last came, kept only while there are leases
-- include queue/lua/state.lua

-- Did one of these events come since the key was leased? If the record has been trimmed since,
-- assume so: that costs an attempt, where the opposite would lose a wake-up.
local function missed_event(entry, events)
  for _, event in ipairs(events) do
    local tick = tonumber(redis.call("ZSCORE", K.events, event)) or meta_number("events_trimmed")
    if tick > entry.tick then
      return true
    end
  end
  return false
end

local function make_parked(key, entry, plan)
  leave_place(key, entry)
  entry.tick = next_tick()
  entry.note = { events = plan.events, not_before = plan.at + plan.backoff, timer = plan.timer }
  for _, event in ipairs(plan.events or {}) do
    redis.call("ZADD", K.waiters, 0, waiter_of(key, entry, event))
  end
  enter("parked", key, entry, plan.at + plan.timeout)
  count_move("parked")
  wake_leader_by(plan.at + plan.timeout)
end

-- End a lease. `plan.to` is one of
--   done     the key leaves, unless an earlier plan was recorded
--   back     it was not tried, and returns to its place in line
--   backoff  it returns after `backoff` ms
--   parked   it returns after `timeout` ms, or on one of `events` once `backoff` ms are over;
--            `timer` names the time-out, if it is not a failed key's
--   dead     it stays until added again
-- A key that was added during the lease runs again at once, unless `plan.firm`. `plan.cause` is
-- what to count the move under, if not a failed attempt.
local function end_lease(key, entry, plan)
  plan = plan.to == "done" and entry.note.plan or plan
  plan.at = plan.at or now
  cause = plan.cause or (plan.to == "back" and "handed_back" or "attempt_failed")
  if plan.to == "back" then
    entry.attempts = entry.attempts - 1
    return make_ready(key, entry, true)
  end
  entry.lapses = 0
  if plan.to == "done" and hooks.finished then
    hooks.finished(key, entry)
  elseif entry.note.again and not plan.firm then
    entry.attempts, entry.first, cause = 0, 0, "added"
    make_ready(key, entry)
  elseif plan.to == "done" then
    remove_key(key, entry)
  elseif plan.to == "dead" then
    make_dead(key, entry, plan.reason)
  elseif plan.to == "backoff" or missed_event(entry, plan.events or {}) then
    make_backoff(key, entry, plan.at + plan.backoff, plan.reason)
  else
    make_parked(key, entry, plan)
  end
end

-- End leases as done. Returns the positions, from 0, of those that had passed on.
local function finish_leases(keys, tokens)
  local lost, leaving, token, ending = {}, {}
  for i, text in ipairs(redis.call("HMGET", K.entries, unpack(keys))) do
    if tokens[i] ~= token then
      token, ending = tokens[i], " " .. tokens[i] .. " "
    end
    if text and not hooks.finished and string.sub(text, -#ending) == ending then -- It has no note.
      leaving[#leaving + 1] = keys[i]
    else
      local entry = held_entry(keys[i], token)
      if entry then
        end_lease(keys[i], entry, { to = "done" })
      else
        lost[#lost + 1] = i - 1
      end
    end
  end
  if leaving[1] then
    redis.call("ZREM", K.leased, unpack(leaving))
    redis.call("HDEL", K.entries, unpack(leaving))
  end
  return lost
end
