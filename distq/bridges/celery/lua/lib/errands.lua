-- What scripts ask of Celery's workers, which alone can reach the broker and their own children.
--
--   celery_errands:<worker>         list  {publish = a key} or {stop = a run, why}, as JSON
--   celery_dropped:<queue account>  list  "<why> <message>" for each task that will never run,
--                                         until one of the queue's workers has told Celery so
--
-- An errand may be lost with its worker. The task's lease then has it given again.
local K = require("keys")
local call = require("redis.lua.lib.call")
local bell = require("queue.lua.lib.bell")
local workers = require("bridges.celery.lua.lib.workers")

local ERRANDS_KEPT_MS, DROPPED_KEPT_MS, DROPPED_PER_CALL, NOTHING = "86400000", "604800000", 32, {}

local errands = {}
local own, is_own

call.on_start(function()
  own, is_own = {}, nil
end)

local function give(worker, errand)
  local list = K.celery_errands .. ":" .. worker
  redis.call("RPUSH", list, cjson.encode(errand))
  redis.call("PEXPIRE", list, ERRANDS_KEPT_MS)
  bell.ring(worker)
end

-- The process whose call this is will itself publish each task for which `test` is true.
function errands.volunteer(test)
  is_own = test
end

function errands.publish(task)
  if is_own and is_own(task) then
    own[#own + 1] = { publish = task.key }
    return
  end
  local worker = workers.latest(task.prefix, task.spec.queue)
  if worker then
    give(worker, { publish = task.key })
  end
end

function errands.stop(task, why)
  give(task.worker, { stop = task.run, why = why })
end

-- Those that this call has left to its own process and, with a `worker`, those that others have.
function errands.take(worker)
  local list = worker and K.celery_errands .. ":" .. worker
  local texts = list and redis.call("LPOP", list, 256) or NOTHING
  for _, text in ipairs(texts) do
    own[#own + 1] = cjson.decode(text)
  end
  return own, #texts == 256
end

local function dropped_key(prefix, queue)
  return K.celery_dropped .. ":" .. workers.account(prefix, queue)
end

function errands.announce_drop(task, why, message)
  local list = dropped_key(task.prefix, task.spec.queue)
  if message and redis.call("RPUSH", list, why .. " " .. message) == 1 then
    local worker = workers.latest(task.prefix, task.spec.queue)
    if worker then
      bell.ring(worker)
    end
  end
  redis.call("PEXPIRE", list, DROPPED_KEPT_MS)
end

-- Attach some of the dropped messages to the reply. Returns how many.
function errands.attach_dropped(prefix, queues)
  local count = 0
  for _, queue in ipairs(queues) do
    local left = DROPPED_PER_CALL - count
    local entries = left > 0 and redis.call("LPOP", dropped_key(prefix, queue), left)
    for _, entry in ipairs(entries or NOTHING) do
      call.attach(entry)
      count = count + 1
    end
  end
  return count
end

return errands
