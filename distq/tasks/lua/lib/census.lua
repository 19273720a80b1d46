-- Counting a queue's live workers and what they have in hand, and taking back the tasks that none
-- of them is free to start. limits/lua/lib/slots.lua keeps the result.
--
--   censuses  zset  queue account -> when the leader is to count it again, while it has tasks
--
-- A census also has: `at` and `sequence`, when it was taken; `lasts`, for how long it will do;
-- `live_at`, when it last found a worker; `startable_at`, when startable.lua last ran; and `taken`,
-- the keys of the tasks that had left their queues and not started.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local slots = require("limits.lua.lib.slots")
local queues = require("tasks.lua.lib.queues")
local runners = require("tasks.lua.lib.runners")

local EVERY_MS, MS_FOR_EACH_WORKER, STARTABLE_EVERY_MS = 500, 3, 2000
-- After a restart of Redis no worker is connected for a moment.
local RECONNECTS_WITHIN_MS = 3000
local MOST_WORKERS, RECALLED_PER_CALL, STEPS_PER_CALL = 2000, 64, 2000
local NOTHING = {}

local census = {}
local ensured, recalls_left, steps_left

call.on_start(function()
  ensured, recalls_left, steps_left = {}, RECALLED_PER_CALL, STEPS_PER_CALL
end)

local function ask(account, question, ...)
  local queue = queues.named(account)
  return runners.of(queue)[question](queue, ...)
end

local function crew_of(worker, queue, found)
  local listed = {}
  for _, name in ipairs(worker.queues) do
    local account = queues.account(queue, name)
    if found.is_used[account] == nil then
      found.is_used[account] = redis.call("ZSCORE", K.censuses, account) ~= false
      found.accounts[#found.accounts + 1] = found.is_used[account] and account or nil
    end
    listed[#listed + 1] = found.is_used[account] and account or nil
  end
  local id = table.concat(listed, " ")
  if not found.by_id[id] then
    found.by_id[id] = { queues = listed, size = 0, used = 0, load = {} }
    table.insert(found.crews, found.by_id[id])
    for _, account in ipairs(listed) do
      found.by_id[id].load[account] = 0
    end
  end
  return found.by_id[id]
end

-- The crews on a queue, and on all the others in use that it shares workers with.
local function find_crews(first)
  local found = { accounts = { first }, is_used = { [first] = true }, crews = {}, by_id = {} }
  found.registered, found.by_worker, found.taken, found.count = {}, {}, {}, 0
  for _, account in ipairs(found.accounts) do -- The list grows meanwhile.
    found.registered[account] = ask(account, "count_workers") or 0
    local is_too_many = found.registered[account] > MOST_WORKERS
    for _, worker in ipairs(not is_too_many and ask(account, "workers") or NOTHING) do
      found.is_reconnecting = found.is_reconnecting or not worker.is_live
      if worker.is_live and not found.by_worker[worker.name] then
        local crew = crew_of(worker, queues.named(account), found)
        -- A worker that quits at an empty queue must find all that may start there.
        crew.size = math.max(crew.size + (worker.slots or 1), worker.is_burst and 2 ^ 31 or 0)
        found.by_worker[worker.name], found.count = crew, found.count + 1
      end
    end
    steps_left = steps_left - 10 - found.registered[account]
  end
  -- Those who can serve few queues are the first choice for each.
  table.sort(found.crews, function(a, b)
    return #a.queues < #b.queues
  end)
  return found
end

local function add_load(crew, account, count)
  crew.load[account], crew.used = crew.load[account] + count, crew.used + count
end

-- Give each crew the tasks that its workers run. Returns how many of the rest have yet to start,
-- and their keys if any was there at its last census.
local function count_running(account, found)
  local earlier = slots.census(account) or NOTHING
  local key, sitting, has_sat = queues.delivered_key(account), {}, false
  local unstarted, last = redis.call("ZCARD", key), found.registered[account] + RECALLED_PER_CALL
  local oldest = found.crews[1] and redis.call("ZRANGE", key, 0, last, "WITHSCORES") or NOTHING
  for i = 1, #oldest, 2 do
    local is_queued, worker, is_taken = ask(account, "whereabouts", oldest[i])
    if is_taken then
      -- If it is still so at the next census, the worker that took it has died.
      found.taken[oldest[i]], is_queued = true, not (earlier.taken or NOTHING)[oldest[i]]
    end
    local crew = found.by_worker[worker or ""]
    if crew and crew.load[account] then
      add_load(crew, account, 1)
    end
    unstarted = unstarted - (is_queued and 0 or 1)
    sitting[#sitting + 1] = is_queued and oldest[i] or nil
    has_sat = has_sat or (is_queued and tonumber(oldest[i + 1]) < (earlier.sequence or 0))
  end
  return unstarted, has_sat and sitting or NOTHING
end

local function recall(keys)
  local stored = require("tasks.lua.lib.stored")
  local before = recalls_left
  for _, key in ipairs(keys) do
    local task = recalls_left > 0 and stored.load(key)
    -- A gang starts whole, however few the workers.
    if task and task.state == "admitted" and task.queue and not (task.spec.gang or task.stop) then
      require("tasks.lua.lib.leases").isolating(task, function()
        if runners.of(task).recall(task) then
          recalls_left = recalls_left - 1
          require("tasks.lua.lib.lifecycle").await_worker(task)
        end
      end)
    end
  end
  return before - recalls_left
end

-- The latest go back first, so the workers go on in order meanwhile.
local function take_back(account, surplus)
  local count = math.min(surplus, RECALLED_PER_CALL)
  local recalled = recall(redis.call("ZRANGE", queues.delivered_key(account), -count, -1))
  if recalled < surplus and (recalled > 0 or recalls_left == 0) then
    redis.call("ZADD", K.censuses, "0", account)
    require("queue.lua.lib.bell").ring_by(call.now)
  end
end

-- Tasks sit on a queue while its workers run work that is not this partition's. They go back, and
-- the best waiters are delivered in the same step. Behind others' work they would lose their
-- places.
local function choose_again(account, sitting, unstarted)
  if
    #sitting <= recalls_left
    and meta.fields.waiting_tasks
    and ask(account, "length") <= unstarted
  then
    recall(sitting)
  end
end

-- Returns whether a task on a queue with workers has taken the start that this one had reserved.
local function offer_start(task)
  local admission = require("tasks.lua.lib.admission")
  local serving = require("waiting.lua.lib.serving")
  if recall({ task.key }) == 1 then
    serving.only_served = true
    admission.serve()
    serving.only_served = false
    admission.serve()
  end
  return task.state == "held"
end

-- A reserved start does not lapse, so a queue with no workers would stop a rate for all the others.
-- Each census looks at another page of its tasks, the latest first.
local function give_way(account)
  local places, key = require("waiting.lua.lib.places"), queues.delivered_key(account)
  local pages = math.ceil(redis.call("ZCARD", key) / RECALLED_PER_CALL)
  if pages == 0 or meta.number("waiting_tasks") <= places.count_of(account) then
    return
  end
  local first, unwanted = math.floor(call.now / EVERY_MS) % pages * RECALLED_PER_CALL, {}
  for _, name in ipairs(redis.call("ZREVRANGE", key, first, first + RECALLED_PER_CALL - 1)) do
    local task = require("tasks.lua.lib.stored").load(name)
    local wanted = task
        and task.has_reserved
        and not task.by_cycle
        and table.concat(places.with_waiters(task.rates), " ")
      or ""
    if wanted ~= "" and not unwanted[wanted] then
      unwanted[wanted] = not offer_start(task)
    end
  end
end

local function take(first)
  local earlier, found = slots.census(first) or NOTHING, find_crews(first)
  local live_at = found.crews[1] and call.now or earlier.live_at
  local is_recent = live_at and math.abs(call.now - live_at) < RECONNECTS_WITHIN_MS
  if not found.crews[1] and found.is_reconnecting and is_recent then
    earlier.at, earlier.registered[first] = call.now, found.registered[first]
    slots.set_census(first, earlier)
    return nil
  end
  local unstarted, surplus, sitting = {}, {}, {}
  for _, account in ipairs(found.accounts) do
    unstarted[account], sitting[account] = count_running(account, found)
    surplus[account] = unstarted[account]
  end
  for _, crew in ipairs(found.crews) do
    for _, account in ipairs(crew.queues) do
      local count = math.min(surplus[account], math.max(crew.size - crew.used, 0))
      add_load(crew, account, count)
      surplus[account] = surplus[account] - count
    end
  end
  slots.set_census(first, {
    crews = found.crews,
    registered = found.registered,
    at = call.now,
    sequence = meta.number("tick"),
    lasts = math.max(EVERY_MS, MS_FOR_EACH_WORKER * found.count),
    live_at = live_at,
    taken = util.or_nil(found.taken),
    startable_at = earlier.startable_at,
  })
  for _, account in ipairs(found.accounts) do
    ensured[account] = true
    redis.call("ZADD", K.censuses, util.int(call.now + slots.census(first).lasts), account)
    if found.crews[1] and surplus[account] > 0 then
      slots.take(account, surplus[account])
      call.postpone(function()
        take_back(account, surplus[account])
      end)
    elseif sitting[account][1] then
      call.postpone(function()
        choose_again(account, sitting[account], unstarted[account])
      end)
    end
    if meta.fields.waiting_tasks then
      require("tasks.lua.lib.admission").wake(account)
      require("tasks.lua.lib.admission").wake("@" .. account)
    end
  end
  return found.accounts, unstarted
end

-- Take a census now if there is none, or a worker has come or gone, or no leader has kept it fresh.
function census.ensure(account, in_any_case)
  if not account then
    return -- Its task needs no worker.
  elseif meta.fields.migrating then
    redis.call("ZADD", K.censuses, "0", account)
  elseif not ensured[account] then
    local known = slots.census(account)
    ensured[account] = true
    if
      in_any_case
      or not known
      or math.abs(call.now - known.at) >= 2 * known.lasts
      or known.registered[account] ~= (ask(account, "count_workers") or 0)
    then
      take(account)
    end
  end
end

local function count_startable(accounts, unstarted)
  local known = slots.census(accounts[1])
  if math.abs(call.now - (known.startable_at or 0)) >= STARTABLE_EVERY_MS then
    known.startable_at = call.now
    for _, account in ipairs(accounts) do
      steps_left = steps_left
        - require("tasks.lua.lib.startable").count(account, unstarted[account])
    end
  end
end

-- The leader's part. Returns whether more are due.
function census.tick()
  local soon = util.int(call.now + EVERY_MS / 2) -- So that it needs no tick of its own.
  for _, account in ipairs(redis.call("ZRANGEBYSCORE", K.censuses, "0", soon, "LIMIT", 0, 200)) do
    if steps_left <= 0 then
      break
    elseif
      redis.call("EXISTS", queues.delivered_key(account)) == 0
      and not require("waiting.lua.lib.places").with_waiters({ account })[1]
    then
      redis.call("ZREM", K.censuses, account)
      slots.forget(account)
      require("tasks.lua.lib.startable").publish(account, 0)
    elseif not ensured[account] then
      redis.call("ZADD", K.censuses, util.int(call.now + EVERY_MS), account)
      -- A key of the wrong type, under one queue's name, must not stop the others.
      local is_done, accounts, unstarted = pcall(take, account)
      if is_done and accounts then
        count_startable(accounts, unstarted)
        if not slots.is_served(account) then
          call.postpone(function()
            give_way(account)
          end)
        end
      elseif not is_done then
        local problem = tostring(type(accounts) == "table" and accounts.err or accounts)
        require("tasks.lua.lib.leases").warn("the workers of " .. account .. ": " .. problem)
        redis.call("ZADD", K.censuses, util.int(call.now + 60000), account)
      end
    end
  end
  call.run_postponed()
  return redis.call("ZCOUNT", K.censuses, "0", util.int(call.now)) > 0
end

return census
