-- write: store and remove objects, charge what runs, and enqueue what needs a cycle.
-- Request nonce, epoch (as it was read), generation (a watcher's), and entries, in order:
--           key, version (as it was read; "" if there was none)
--           object | remove   the blob to store; or true. Neither: only the fields below apply
--           quiet             the change cannot alter a decision, so nobody is told
--           group, ungroup    the members of `groups` to add and to remove
--           limits            an account's schedule as JSON, or "" for none
--           roomier           a cluster may fit more than before
--           grown             a cluster has a new status, whose usage has grown by this much
--           settings          {field of meta: value}
--           recount           raise the epoch
--           reset             drop the decision and reservations, as its workload is gone or replaced
--           charges           what the key holds from now on, whether or not it fits
--           queue             new, edited, out, or later and then now (see below); with priority
--           gangs             [[key, priority]] of the gangs that it is or was a member of
-- Reply   {stale = [positions, from 0, of the entries not written], epoch}; or {superseded}
--
--   groups  zset  "group key", in text order: the policies, workloads' seeds, gangs' jobs
-- include store/lua/jobs.lua
local LATER_MS = 30000

if request.generation and request.generation ~= meta.generation then
  return { superseded = true }
elseif request.generation then
  set_meta("generation", nonce) -- So its watcher also notices if a failover loses this write.
end

local function write_object(key, job)
  if job.object then
    redis.call("HSET", K.objects, key, blob(job.object))
    if not job.quiet then
      redis.call("HSET", K.versions, key, nonce)
      log_change(key, "put")
    end
  elseif job.remove then
    redis.call("HDEL", K.objects, key)
    redis.call("HDEL", K.versions, key)
    log_change(key, "removed")
  end
  if job.ungroup then
    redis.call("ZREM", K.groups, job.ungroup)
  end
  if job.group then
    redis.call("ZADD", K.groups, 0, job.group)
  end
  if job.reset then
    redis.call("HDEL", K.decisions, key)
  end
end

local function write_account(key, job)
  write_accounts()
  accounts = {}
  if job.limits == "" then
    redis.call("HDEL", K.limits, key)
  else
    redis.call("HSET", K.limits, key, job.limits)
  end
  if is_throttle(key) then
    threshold_changed(key)
  elseif job.roomier then
    open_line(line_of(key), "cluster_capacity_changed")
  end
  if job.grown then
    note_report(key, job.grown)
  end
end

local function write_policy(job)
  for field, value in pairs(job.settings or {}) do
    set_meta(field, value)
  end
  if job.recount then
    set_meta("epoch", nonce)
  end
end

local function write_claim(key, job)
  local claim = load_claim(key)
  if job.reset or job.queue == "out" then
    set_wait(key, claim, nil)
  end
  for cluster in pairs(job.reset and claim.reserved or {}) do
    unreserve(key, claim, cluster)
  end
  set_held(claim, job.charges)
  save_claim(key, claim)
end

local function write_queue(key, job)
  if job.queue == "new" or job.queue == "edited" then
    return enqueue(key, job.priority, job.queue == "new" and NEW or RECHECK)
  end
  local entry = load_entry(key)
  if job.queue == "out" and entry and entry.state ~= "leased" then -- else its commit ends it
    remove_key(key, entry)
  elseif job.queue == "later" and entry then
    enqueue(key, job.priority, RECHECK)
  elseif job.queue == "later" then
    -- The writer will enqueue it in its proper order. Should the writer die, the timer does.
    make_parked(key, new_entry(job.priority, NEW), { at = now, backoff = 0, timeout = LATER_MS })
  elseif job.queue == "now" and entry and entry.state == "parked" and entry.attempts == 0 then
    make_ready(key, entry)
  end
end

local stale, same_epoch = {}, request.epoch == (meta.epoch or "")
for i, job in ipairs(request.entries) do
  local key = job.key
  if job.remove and load_job(key) then -- It keeps its room until RQ has let go of it.
    stop_job(key)
    call_bridge()
  elseif job.queue == "now" or (same_epoch and job.version == version_of(key)) then
    write_object(key, job)
    write_policy(job)
    if job.limits then
      write_account(key, job)
    end
    if job.charges then
      write_claim(key, job)
    end
    if job.queue then
      write_queue(key, job)
    end
    for _, gang in ipairs(job.gangs or {}) do
      enqueue_gang(unpack(gang))
    end
  else
    stale[#stale + 1] = i - 1
    -- Later entries were worked out on the assumption that this policy is stored.
    same_epoch = same_epoch and not job.recount
  end
end
absorb_reports()
close_books()
return { stale = stale, epoch = meta.epoch or "" }
