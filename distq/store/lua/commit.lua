-- commit: the only judge. For each job, check the lease, the versions and the room; then write
-- the decisions and the ledger, all or none, and end the lease.
-- Request nonce, epoch; position (the last log entry that the worker builds on); seen and tick (the
--         log's length and the tick when it last synced); and jobs, in order:
--   key, token, priority
--   under      "Line" if the job is a waiter's, and the token is that key's; with cause
--   version    absent if nothing was decided: then the lease just ends by `plan`
--   decision   the blob to store, with charges (what it holds), reserve and release (changes to
--              its reservations), soft (reserve even without room), and deliver (for the outbox)
--   members    each has key and version; a gang's may also have the fields above, and plan
--   keep       room that it must leave, as it is kept for a waiter
--   short      the kinds of cluster in whose lines it stands even if its decision is stored
--   follows    the gang whose start lets it go alone
--   like       what it has in common with other waiters
--   dissolve   remove this gang, unless a member has come meanwhile
--   expect     the outcome that the worker assumed for the rest of its batch
--   plan, wait how its lease ends (see `end_lease`) if it is stored, and if it must wait
--   let_go     [[key, priority]]: members that now go alone
--   gang       [key, priority]: a gang to enqueue
--   served     for "Line": what it read in `opened`, with failed [[key, priority]]
-- Reply   {outcomes = [stored | waiting | refused | lost | ended | served], head}
-- include store/lua/jobs.lua

-- Whether all has gone as the worker assumed, so far.
local as_expected = true

-- The keys that earlier jobs were about. A later job has built on what the worker assumed for them,
-- and their versions show that only if they were stored.
local assumed = {}

local same_history = in_log(request.position)

local function is_current(parts)
  for _, part in ipairs(parts) do
    if assumed[part.key] or assumed[part.follows] or part.version ~= version_of(part.key) then
      return false
    end
  end
  return same_history and request.epoch == (meta.epoch or "") and is_counted()
end

local function total_ask(parts, claims)
  if #parts == 1 and not parts[1].reserve then
    return growth(parts[1].charges or NOTHING, claims[1].held)
  end
  local ask = {}
  for i, part in ipairs(parts) do
    add_charges(ask, growth(part.charges or {}, claims[i].held))
    add_charges(ask, not part.soft and part.reserve or {})
  end
  return ask
end

local function store(part, claim)
  set_held(claim, part.charges or {})
  for cluster, amounts in pairs(part.release or NOTHING) do
    unreserve(part.key, claim, cluster, amounts)
  end
  for cluster, amounts in pairs(part.reserve or NOTHING) do
    reserve(part.key, claim, cluster, amounts)
  end
  redis.call("HSET", K.decisions, part.key, blob(part.decision))
  redis.call("HSET", K.versions, part.key, nonce)
  log_change(part.key, "touched")
  if part.deliver and redis.call("HEXISTS", K.jobs, part.key) == 1 then
    redis.call("HSET", K.outbox, part.key, part.deliver)
  end
end

local function wait_for(ask, short, rank)
  local throttles, rooms, listed = {}, { unpack(short or {}) }, {}
  for _, line in ipairs(rooms) do
    listed[line] = true
  end
  for account, amounts in pairs(ask) do
    local line = line_of(account)
    if is_throttle(account) then
      throttles[account] = amounts
    elseif not listed[line] then
      rooms[#rooms + 1], listed[line] = line, true
    end
  end
  return { ask = or_nil(throttles), rooms = or_nil(rooms), rank = rank }
end

local function judge(job, parts)
  local claims = {}
  for i, part in ipairs(parts) do
    claims[i] = load_claim(part.key)
  end
  local ask = total_ask(parts, claims)
  local fits = has_room(ask, job.keep or NOTHING)
  local rank = (not fits or job.short or next(opened)) and rank_of(job.priority, claims[1].wait)
  local behind = fits and rank and not job.under and is_behind(ask, rank)
  local outcome = fits and not behind and "stored" or "waiting"
  as_expected = as_expected and outcome == job.expect

  local wait
  if outcome == "waiting" or job.short then
    wait = wait_for(outcome == "waiting" and ask or {}, job.short, rank)
    wait.like = job.like
  end
  set_wait(job.key, claims[1], wait)
  for i, part in ipairs(parts) do
    if outcome == "stored" and part.decision then
      store(part, claims[i])
      if i > 1 then
        set_wait(part.key, claims[i], nil)
      end
    end
    if i == 1 or (outcome == "stored" and part.decision) then
      save_claim(part.key, claims[i])
      deliver(part.key)
    end
  end

  -- A throttle's room was just looked at. Clusters' room and kept room are the worker's word,
  -- so if its snapshot may be out of date, the line gets another look.
  local outdated = not as_expected or request.tick < meta_number("last_opening")
  if wait and (behind or (outdated and (wait.rooms or job.keep))) then
    open_lines(wait, "joined_line")
  end
  return outcome
end

-- For a key that was decided under another's lease. If it is due for a cycle, it still gets one.
local function settle_unleased(key, priority, plan)
  local entry = load_entry(key)
  local idle = entry and (entry.state == "parked" or entry.state == "backoff")
  if plan.to == "parked" and (idle or not entry) then
    plan.at = now
    make_parked(key, entry or new_entry(priority, RECHECK), plan)
  elseif idle then
    remove_key(key, entry)
  end
end

local function carry_out(job, lease)
  cause = "gang_scheduled"
  for _, member in ipairs(job.members or NOTHING) do
    if member.decision then
      settle_unleased(member.key, job.priority, member.plan)
    end
  end
  for _, member in ipairs(job.let_go or NOTHING) do
    if not load_entry(member[1]) then
      local entry = new_entry(member[2], NEW)
      entry.arrival = job.under and 0 or lease.arrival
      make_ready(member[1], entry, true)
    end
  end
  if job.dissolve and not job.under and not lease.note.again then
    for _, hash in ipairs({ K.objects, K.versions, K.decisions }) do
      redis.call("HDEL", hash, job.key)
    end
    log_change(job.key, "removed")
  end
  if job.under then
    cause = job.cause
    count_move("served")
    settle_unleased(job.key, job.priority, job.plan)
  end
end

local function finish_serving(job, lease)
  cause = "attempt_failed"
  for _, waiter in ipairs(job.failed) do
    recheck(unpack(waiter))
  end
  local whole = as_expected and job.plan.to == "done" and is_current({})
  for line, opening in pairs(whole and job.served or NOTHING) do
    if opened[line] == opening then
      opened[line] = nil
      redis.call("HDEL", K.opened, line)
    end
  end
  end_lease(job.key, lease, whole and job.plan or { to = "back" })
end

local function commit(job)
  local lease = held_entry(job.under or job.key, job.token)
  if not lease then
    as_expected = false
    return "lost"
  elseif job.served then
    finish_serving(job, lease)
    return "served"
  elseif not job.version then
    end_lease(job.key, lease, job.plan)
    return "ended"
  end

  local parts = { job }
  for i, member in ipairs(job.members or NOTHING) do
    parts[i + 1] = member
  end
  local outcome = is_current(parts) and judge(job, parts) or "refused"
  as_expected = as_expected and outcome ~= "refused"
  for _, part in ipairs(parts) do
    assumed[part.key] = assumed[part.key] or part.decision ~= nil
  end
  if outcome == "stored" then
    carry_out(job, lease)
  end
  if not job.under then
    if outcome ~= "refused" and not lease.note.again then
      lease.priority, lease.lane = job.priority, RECHECK
    end
    local plans = { stored = job.plan, waiting = job.wait }
    end_lease(job.key, lease, plans[outcome] or { to = "back" })
  end
  if outcome == "stored" and job.gang then
    cause = "added"
    enqueue_gang(unpack(job.gang))
  end
  return outcome
end

fire_overrides() -- If the leader is late, a newcomer must still not pass the line.
local outcomes = {}
for i, job in ipairs(request.jobs) do
  outcomes[i] = commit(job)
end
close_books()
return { outcomes = outcomes, head = log_head() }
