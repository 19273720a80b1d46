-- commit: the only judge. For each leased key, check the lease, the object's version and the
-- room; then write the decision and the ledger, and end the lease.
-- Request nonce, epoch, seen (how much of the log the worker had read), and entries, in order:
--           key, token, version, priority
--           decision  the blob to store; absent if the key has nothing to decide
--           charges   what the decision holds
--           plan      how the lease ends (see `end_lease`) if the decision is stored
--           wait      how it ends if the key must wait for room
--         An entry without a version was not decided, and its lease just ends by `plan`.
-- Reply   {outcomes = [stored | waiting | refused | lost | ended]}
-- include queue/lua/settle.lua
-- include store/lua/line.lua

-- Those who are being served go first, even if the room would do for a newcomer too.
local function line_ahead(ask)
  for name, amounts in pairs(ask) do
    if unserved[name] then
      return name, (next(amounts))
    end
  end
end

-- A waiter that fails passes its turn on. It keeps its age for when it is tried again.
local function rest(key)
  local claim = load_claim(key)
  if claim.wait and claim.wait.turn then
    local wait = stop_waiting(key, claim)
    wait.turn, wait.resting, claim.wait = nil, true, wait
    save_claim(key, claim)
  end
end

local function judge(key, job)
  local claim = load_claim(key)
  local earlier = stop_waiting(key, claim)
  local charges = job.charges or {}
  local ask = growth(charges, claim.held)
  local name, resource = shortage(ask)
  if not name and not (earlier and earlier.turn) then
    name, resource = line_ahead(ask)
  end
  if name then
    local wait = { ask = ask, account = name, resource = resource, priority = job.priority }
    start_waiting(key, claim, wait, earlier)
  elseif job.decision then
    set_held(claim, charges)
    redis.call("HSET", K.decisions, key, blob(job.decision))
    redis.call("HSET", K.versions, key, nonce)
    log_change(key, "touched")
  end
  save_claim(key, claim)
  return not name
end

local function commit(job)
  local key = job.key
  local entry = held_entry(key, job.token)
  if not entry then
    return "lost"
  elseif not job.version then
    if job.plan.to ~= "back" then
      rest(key)
    end
    end_lease(key, entry, job.plan)
    return "ended"
  elseif job.version ~= version_of(key) or request.epoch ~= (meta.epoch or "") or not is_counted() then
    end_lease(key, entry, { to = "back" })
    return "refused"
  end
  local stored = judge(key, job)
  if not entry.note.again then
    entry.priority, entry.lane = job.priority, RECHECK
  end
  end_lease(key, entry, stored and job.plan or job.wait)
  return stored and "stored" or "waiting"
end

local outcomes = {}
for i, job in ipairs(request.entries) do
  outcomes[i] = commit(job)
  serve_lines()
end
close_books()
return { outcomes = outcomes }
