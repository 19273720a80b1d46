-- Jobs that a bridge hands to RQ, from their submission to their end.
--
--   jobs      hash  key -> {uid, gang, front, lost_at}, as JSON
--   outbox    hash  key -> the RQ queue that it is still to be put on
--   checks    zset  key -> when to compare it with RQ next
--   stopping  set   keys to cancel or stop in RQ
--   ended     list  "key uid ok|failed", which callbacks append without a script
--
-- The key "Jobs" is in the queue while there are any. Whoever pops it runs the bridge's round.
-- A gang's members are listed in `groups` (see write.lua).
-- include store/lua/queueing.lua
-- include store/lua/reservations.lua
local BRIDGE_KEY = "Jobs"
local ENDS_PER_CALL = 250

local function load_job(key)
  local text = redis.call("HGET", K.jobs, key)
  return text and cjson.decode(text) or nil
end

local function stop_job(key)
  redis.call("SADD", K.stopping, key)
  redis.call("ZADD", K.checks, 0, key)
end

local function call_bridge()
  cause = "jobs_changed"
  enqueue(BRIDGE_KEY, LINE_PRIORITY, NEW)
end

-- Free what it held, and leave no trace of it. If it failed, so does the rest of its gang.
local function end_job(key, job, failed)
  local claim, entry = load_claim(key), load_entry(key)
  set_wait(key, claim, nil)
  set_held(claim, {})
  log_change(key, "removed")
  save_claim(key, claim)
  for _, hash in ipairs({ K.objects, K.versions, K.decisions, K.jobs, K.outbox }) do
    redis.call("HDEL", hash, key)
  end
  redis.call("ZREM", K.checks, key)
  local was_stopped = redis.call("SREM", K.stopping, key) == 1
  if entry and entry.state ~= "leased" then
    remove_key(key, entry)
  end
  if job.gang then
    redis.call("ZREM", K.groups, job.gang .. " " .. key)
    cause = "member_deleted"
    enqueue_gang(job.gang, 0)
    -- One that was stopped for another's failure has nobody left to tell.
    local first = failed and with_prefix(K.groups, job.gang .. " ", 1)[1]
    if first and not (was_stopped and redis.call("SISMEMBER", K.stopping, first) == 1) then
      for _, member in ipairs(with_prefix(K.groups, job.gang .. " ")) do
        stop_job(member)
      end
      call_bridge()
    end
  end
end

-- Returns whether there were any.
local function take_ended()
  local notices = redis.call("LPOP", K.ended, ENDS_PER_CALL) or {}
  for _, notice in ipairs(notices) do
    local key, uid, how = string.match(notice, "^(%S+) (%S+) (%a+)$")
    local job = key and load_job(key)
    if job and job.uid == uid then
      end_job(key, job, how ~= "ok")
    end
  end
  return #notices > 0
end

-- A callback rings the marker, so a worker pops; and the room is free by the time that it does.
function hooks.before_pop()
  if take_ended() then
    close_books()
  end
  return redis.call("EXISTS", K.ended) == 1
end
