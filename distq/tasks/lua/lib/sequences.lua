-- The tasks of an ordered account run one at a time, in order of arrival. A task is in that
-- account's *sequence* from when it is first held until it ends, and so also while it waits for a
-- retry. All but the first are *behind*, and sleep in the tree until they are placed again.
--
--   sequences  zset  "<account> <number><key>", in text order
--   stuck      hash  key -> the `sequence` of a task that has failed for good and keeps its place
--
-- A task's `sequence` is {number, accounts}.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local ledger = require("limits.lua.lib.ledger")
local stored = require("tasks.lua.lib.stored")

local WIDTH, NOTHING = 12, {}

local sequences = {}

local function member(account, sequence, key)
  return account .. " " .. util.sortable(sequence.number) .. key
end

local function first_in(account)
  local first = util.with_prefix(K.sequences, account .. " ", 1)[1]
  return first and string.sub(first, WIDTH + 1)
end

-- A permit inside a job is a part of that job, and could never start behind it.
function sequences.accounts_of(task, route)
  local ordered = {}
  for _, name in ipairs(task.within and NOTHING or route.accounts) do
    ordered[#ordered + 1] = (ledger.account(name).options or NOTHING).ordered and name or nil
  end
  table.sort(ordered)
  return ordered
end

function sequences.is_outdated(task, route)
  local own = task.sequence and task.sequence.accounts or NOTHING
  return table.concat(own, " ") ~= table.concat(sequences.accounts_of(task, route), " ")
end

function sequences.is_behind(task)
  for _, account in ipairs(task.sequence and task.sequence.accounts or NOTHING) do
    if first_in(account) ~= task.key then
      return true
    end
  end
  return false
end

local function place_anew(key)
  local task = key and stored.load(key)
  if task and task.state == "held" and sequences.is_behind(task) ~= (task.is_behind or false) then
    require("tasks.lua.lib.lifecycle").reconsider(task)
  end
end

-- The sequence is about to change. Its first tasks are looked at once the script's changes are
-- made.
local function look_again(account)
  local former = first_in(account)
  call.postpone(function()
    place_anew(former)
    place_anew(first_in(account))
  end)
end

local function remove(key, sequence, accounts)
  for _, account in ipairs(accounts) do
    look_again(account)
    redis.call("ZREM", K.sequences, member(account, sequence, key))
  end
end

-- Give up the place of a task that has failed for good. Returns its sequence, if it had one.
function sequences.release(key)
  local text = redis.call("HGET", K.stuck, key)
  if text then
    local sequence = cjson.decode(text)
    redis.call("HDEL", K.stuck, key)
    remove(key, sequence, sequence.accounts)
    return sequence
  end
end

-- The task is held. It keeps the place that it has, or that it had when it failed.
function sequences.join(task, route)
  if sequences.is_outdated(task, route) then
    local earlier, accounts =
      task.sequence or sequences.release(task.key), sequences.accounts_of(task, route)
    sequences.leave(task)
    task.sequence = accounts[1]
      and { number = earlier and earlier.number or task.arrival, accounts = accounts }
    for _, account in ipairs(accounts) do
      look_again(account)
      redis.call("ZADD", K.sequences, "0", member(account, task.sequence, task.key))
    end
  end
  task.is_behind = sequences.is_behind(task) or nil
end

function sequences.leave(task, has_failed)
  local sequence, left, kept = task.sequence, {}, {}
  for _, account in ipairs(sequence and sequence.accounts or NOTHING) do
    local is_kept = has_failed and ledger.account(account).options.ordered == "hold"
    table.insert(is_kept and kept or left, account)
  end
  remove(task.key, sequence, left)
  if kept[1] then
    redis.call(
      "HSET",
      K.stuck,
      task.key,
      cjson.encode({ number = sequence.number, accounts = kept })
    )
  end
  task.sequence, task.is_behind = nil, nil
end

return sequences
