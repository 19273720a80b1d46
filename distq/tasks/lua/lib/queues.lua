-- A runner's queues, and the tasks that are on each or have been taken from it by a worker.
--
--   delivered:<queue account>  zset  key -> the sequence number of its delivery
local K = require("keys")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local slots = require("limits.lua.lib.slots")

local queues = {}

local account_of = util.memoized(function(words)
  local runner, prefix, name = string.match(words, "^(%S*) (%S*) (.*)")
  return "Queue/" .. runner .. ":" .. util.quote(prefix) .. ":" .. util.quote(name)
end)

-- `owner` is a task, or a queue as `queues.named` gives it.
function queues.account(owner, name)
  return account_of((owner.runner or "") .. " " .. (owner.prefix or "") .. " " .. name)
end

-- Returns {runner, prefix, name}.
queues.named = util.memoized(function(account)
  local runner, prefix, name = string.match(account, "^Queue/([^:]*):([^:]*):(.*)")
  return { runner = runner, prefix = util.unquote(prefix), name = util.unquote(name) }
end)

function queues.delivered_key(account)
  return K.delivered .. ":" .. account
end

-- The task is on its `queue`, and so takes one of the workers there.
function queues.add(task)
  if task.caller then
    return
  end
  local account = queues.account(task, task.queue)
  require("tasks.lua.lib.census").ensure(account)
  redis.call("ZADD", queues.delivered_key(account), util.int(meta.next_sequence()), task.key)
  slots.take(account)
end

function queues.remove(task)
  local account = not task.caller and queues.account(task, task.queue)
  if account and redis.call("ZREM", queues.delivered_key(account), task.key) == 1 then
    local free = slots.give_back(account)
    if free[1] and meta.fields.waiting_tasks then
      require("tasks.lua.lib.admission").offer_worker(free)
    end
  end
end

return queues
