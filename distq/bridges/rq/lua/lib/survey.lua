-- Twice a second, look in RQ for what no check of a single job would find soon. Each look is at a
-- few queues and a few held jobs, and the next goes on from there.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local jobs = require("bridges.rq.lua.lib.jobs")
local later = require("bridges.rq.lua.lib.later")
local origins = require("bridges.rq.lua.lib.origins")
local records = require("bridges.rq.lua.lib.records")

local EVERY_MS = 450 -- A little less than a round.
local QUEUES, CANCELLED, RUNNING = 20, 500, 1000
local LATE_SECONDS = 2 -- RQ dates them by the caller's clock. Any later one is left to the checks.
local STUCK_SECONDS = 1

local survey = {}

local function check_within(key, delay)
  local is_ours = key and redis.call("HEXISTS", K.jobs, key) == 1
  if is_ours then
    redis.call("ZADD", K.checks, "LT", util.int(call.now + delay), key)
  end
  return is_ours
end

-- A position is a second, and how many of that second's jobs have been read.
local function read_cancelled(prefix, queue, position)
  local second, offset = string.match(position, "(%d+) (%d+)")
  local registry = records.key(prefix, "canceled", queue)
  local last = util.int(call.now / 1000 - LATE_SECONDS)
  local page =
    redis.call("ZRANGEBYSCORE", registry, second, last, "WITHSCORES", "LIMIT", offset, CANCELLED)
  for i = 1, #page, 2 do
    check_within(records.distq_key(records.load(prefix, page[i])), 0)
    local at = util.int(tonumber(page[i + 1]))
    second, offset = at, at == second and offset + 1 or 1
  end
  if page[1] then
    position = #page < 2 * CANCELLED and util.int(second + 1) .. " 0" or second .. " " .. offset
    redis.call("HSET", K.origins, prefix .. " " .. queue, position)
  end
end

-- A job on a long queue is seldom checked, so this is how its start is noticed. One that runs
-- although distq has not released it is added to `outside`.
local function read_running(prefix, queue, outside)
  local executions = redis.call("ZRANGE", records.key(prefix, "wip", queue), -RUNNING, -1)
  for _, execution in ipairs(executions) do
    local record = records.load(prefix, string.match(execution, "^[^:]*"))
    local key = record.status == "started" and records.distq_key(record)
    if key and not check_within(key, EVERY_MS) then
      local started_at, ran = records.get(record, "started_at", "distq_ran")
      if started_at ~= ran and redis.call("HEXISTS", record.key, "distq_manifest") == 1 then
        outside[#outside + 1] = { prefix, record.id }
      end
    end
  end
end

-- RQ enqueues a dependent in two steps, and leaves out the second if its worker dies or meets
-- another. Its own clean-up comes minutes later, and never for the intake. It watches the registry,
-- so it cannot enqueue one that was taken here.
local function rescue_ready(prefix, queue)
  local registry = records.key(prefix, "ready", queue)
  local last = util.int(call.server_now / 1000 - STUCK_SECONDS)
  for _, id in ipairs(redis.call("ZRANGEBYSCORE", registry, "-inf", last, "LIMIT", 0, 100)) do
    local record = records.load(prefix, id)
    local is_ours = queue == records.INTAKE or records.is_gated(record)
    if is_ours and record.status == "ready_to_enqueue" then
      later.bring_to_intake(record)
    elseif queue == records.INTAKE then
      redis.call("ZREM", registry, id)
    end
  end
end

-- If a work horse dies between reporting its job's end and recording it, RQ may schedule a retry.
local function rescue_scheduled(prefix, queue)
  local registry = records.key(prefix, "scheduled", queue)
  local last = util.int(call.now / 1000 - STUCK_SECONDS)
  for _, id in ipairs(redis.call("ZRANGEBYSCORE", registry, "-inf", last, "LIMIT", 0, 20)) do
    local record = records.load(prefix, id)
    if records.is_gated(record) and not check_within(records.distq_key(record), EVERY_MS) then
      later.ensure_timer(record)
    end
  end
end

local function next_page(key, cursor, count)
  local page = redis.call("HSCAN", key, meta.fields[cursor] or "0", "COUNT", count)
  meta.set(cursor, tostring(page[1]))
  return page[2]
end

local function scan_held_jobs()
  local page = next_page(K.jobs, "rq_jobs_cursor", 500 / jobs.CHECK_ONE_HELD_JOB_EVERY_MS)
  for i = 1, #page, 2 do
    local job = cjson.decode(page[i + 1])
    if job.queue and not job.on and jobs.record_of(page[i], job).status ~= "created" then
      check_within(page[i], 0)
    end
  end
end

-- Returns nothing if it is too soon. Otherwise {number, prefixes, outside = [[prefix, id]]}.
function survey.run()
  if math.abs(call.now - meta.number("rq_surveyed_at")) < EVERY_MS then
    return nil
  end
  meta.set("rq_surveyed_at", call.now)
  meta.set("rq_surveys", meta.number("rq_surveys") + 1)
  local outside, page = {}, next_page(K.origins, "rq_origins_cursor", QUEUES)
  for i = 1, #page, 2 do
    local prefix, queue = string.match(page[i], "^(%S+) (.*)")
    read_cancelled(prefix, queue, page[i + 1])
    read_running(prefix, queue, outside)
    rescue_ready(prefix, queue)
    rescue_scheduled(prefix, queue)
  end
  scan_held_jobs()
  return {
    number = meta.number("rq_surveys"),
    prefixes = util.or_nil(origins.prefixes()),
    outside = util.or_nil(outside),
  }
end

return survey
