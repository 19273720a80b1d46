-- The Celery workers that have distq installed, as their heartbeats describe them.
--
--   celery_worker:<name>         string  what `Heartbeat` in requests.py has, and `heard_at`
--   celery_crew:<queue account>  zset    the name of each worker on that queue -> `heard_at`
--   celery_prefixes              set     those of the brokers that have had workers
--
-- The first two expire long after the last heartbeat. If they are evicted, the next restores them.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local queues = require("tasks.lua.lib.queues")

local LIVE_FOR_MS, KEPT_MS, NOTHING = 5000, 3600000, {}

local workers = {}

function workers.account(prefix, queue)
  return queues.account({ runner = "celery", prefix = prefix }, queue)
end

local function crew_key(prefix, queue)
  return K.celery_crew .. ":" .. workers.account(prefix, queue)
end

local function live_since()
  return util.int(call.now - LIVE_FOR_MS)
end

function workers.load(name)
  local text = redis.call("GET", K.celery_worker .. ":" .. name)
  return text and cjson.decode(text) or nil
end

-- Returns whether it offers other slots than before.
function workers.beat(name, prefix, worker)
  local earlier = workers.load(name) or NOTHING
  local kept = util.int(worker.lease + KEPT_MS)
  for _, queue in ipairs(earlier.queues or NOTHING) do
    redis.call("ZREM", crew_key(prefix, queue), name)
  end
  for _, queue in ipairs(worker.queues) do
    redis.call("ZADD", crew_key(prefix, queue), util.int(call.now), name)
    redis.call("ZREMRANGEBYSCORE", crew_key(prefix, queue), "-inf", "(" .. live_since())
    redis.call("PEXPIRE", crew_key(prefix, queue), kept)
  end
  redis.call("SADD", K.celery_prefixes, prefix)
  worker.heard_at = call.now
  redis.call("SET", K.celery_worker .. ":" .. name, cjson.encode(worker), "PX", kept)
  return earlier.slots ~= worker.slots
    or table.concat(earlier.queues, " ") ~= table.concat(worker.queues, " ")
end

function workers.forget(name)
  redis.call("DEL", K.celery_worker .. ":" .. name)
end

function workers.count(prefix, queue)
  return redis.call("ZCOUNT", crew_key(prefix, queue), live_since(), "+inf")
end

-- The name of the queue's live worker that was heard last, if any.
function workers.latest(prefix, queue)
  local found = redis.call("ZRANGE", crew_key(prefix, queue), -1, -1, "WITHSCORES")
  return found[1] and tonumber(found[2]) >= call.now - LIVE_FOR_MS and found[1] or nil
end

function workers.live(prefix, queue)
  local key, live = crew_key(prefix, queue), {}
  for _, name in ipairs(redis.call("ZRANGEBYSCORE", key, live_since(), "+inf")) do
    local worker = workers.load(name)
    if worker then
      worker.name, worker.is_live = name, true
      live[#live + 1] = worker
    end
  end
  return live
end

return workers
