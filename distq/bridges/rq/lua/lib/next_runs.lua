-- A job that is enqueued while its id runs is that id's *next run*. It is put by until RQ has
-- recorded the end of the present run and of its retries, and is then stored like any new job. An
-- id has one next run, which is the latest.
--
--   next_runs    hash  "prefix id" -> as JSON:
--     new, request   see adding.lua
--     created_at     that of the job which it follows
--     withdrawn      the ways in which that job had been withdrawn already
--     status, since  that job's status at the last look, and when it was first seen
--   next_runs:*  list  for each, the names and values of its record
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local states = require("tasks.lua.lib.states")
local adding = require("bridges.rq.lua.lib.adding")
local ended = require("bridges.rq.lua.lib.ended")
local ids = require("bridges.rq.lua.lib.ids")
local records = require("bridges.rq.lua.lib.records")

local BETWEEN_STEPS_MS = 2000 -- The longest that an RQ worker is taken to need for its next step.

local next_runs = {}

local function name_of(record)
  return record.prefix .. " " .. record.id
end

local function fields_key(record)
  return records.key(K.next_runs, record.prefix, record.id)
end

local function save(record, run)
  redis.call("HSET", K.next_runs, name_of(record), cjson.encode(run))
end

-- A deleted job's run writes its record anew when it ends, but without the link. A record that is
-- gone after the run has only had no `result_ttl`.
local function withdrawals(record, earlier)
  local is_stopping = earlier and earlier.stop == "deleted" or nil
  local is_deleted = not records.get(record, "distq")
    and (record.status ~= "" or ids.is_running(record, earlier))
  return {
    stopping = is_stopping,
    canceled = is_stopping or record.status == "canceled" or nil,
    deleted = is_deleted and true or nil,
  }
end

function next_runs.put_by(new, request)
  local record = records.of(adding.task_of(new, request))
  meta.set("has_tasks", "1")
  redis.call("DEL", fields_key(record))
  redis.call("RPUSH", fields_key(record), unpack(adding.fields_of(new)))
  new.at, new.after, new.fields = new.at or (new.after and call.now + new.after), nil, nil
  new.enqueued_at = nil
  if new.max_delay then
    local earlier = redis.call("HGET", K.next_runs, name_of(record))
    new.due_by = earlier and cjson.decode(earlier).new.due_by or call.now + new.max_delay
  end
  save(record, {
    new = new,
    request = { prefix = request.prefix, ungated = request.ungated, replace = request.replace },
    created_at = records.get(record, "created_at"),
    withdrawn = withdrawals(record, ids.earlier_task(new, record)),
    status = record.status,
    since = call.now,
  })
end

function next_runs.drop(record)
  redis.call("HDEL", K.next_runs, name_of(record))
  redis.call("DEL", fields_key(record))
end

-- Cancelling, deleting or replacing a job drops its next run. Returns the run, if one is left.
function next_runs.review(record)
  local text = redis.call("HGET", K.next_runs, name_of(record))
  if not text then
    return nil
  end
  local run, created_at = cjson.decode(text), records.get(record, "created_at")
  local is_dropped = created_at and run.created_at and created_at ~= run.created_at
  for how in pairs(withdrawals(record, ids.earlier_task(run.new, record))) do
    is_dropped = is_dropped or not run.withdrawn[how]
  end
  if is_dropped then
    next_runs.drop(record)
    return nil
  end
  return run
end

local function must_wait(record, run)
  local earlier, status = ids.earlier_task(run.new, record), record.status
  local is_recent = call.now - run.since < BETWEEN_STEPS_MS
  if ids.is_running(record, earlier) then
    return true
  elseif status == "" or ended.STATUSES[status] then
    -- After a failure, RQ reads the status once more to decide on the job's dependents.
    local is_to_be_read = is_recent and (status == "failed" or status == "stopped")
    return (earlier and states.has_room(earlier))
      or (is_to_be_read and redis.call("EXISTS", record.key .. ":dependents") == 1)
  end
  -- It may be about to start. Retries go first, but repeats may go on for ever, and are replaced.
  local started_at, repeats = records.get(record, "started_at", "repeats_left")
  if (started_at or "") == "" then
    return is_recent
  end
  return not repeats
end

-- Store the job's next run, if it has one whose time has come.
function next_runs.follow(record)
  local run = next_runs.review(record)
  if run and run.status ~= record.status then
    run.status, run.since = record.status, call.now
    save(record, run)
  end
  if run and not must_wait(record, run) then
    adding.add(run.new, run.request, redis.call("LRANGE", fields_key(record), 0, -1))
  end
end

return next_runs
