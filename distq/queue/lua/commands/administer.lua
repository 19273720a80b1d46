-- administer: what an operator may do to keys. The control keys are never removed.
-- Reply  {changed = [keys], protected = [control keys], more = the state has further keys}
local K = require("keys")
local delays = require("queue.lua.lib.delays")
local entries = require("queue.lua.lib.entries")
local groups = require("queue.lua.lib.groups")
local hooks = require("queue.lua.lib.hooks")
local state = require("queue.lua.lib.state")

local KEYS_PER_CALL = 500

local operations = {}

function operations.retry(key, entry)
  if entry and (entry.state == "dead" or entry.state == "backoff" or entry.state == "parked") then
    state.enqueue(key, entry.priority, entries.NEW, "operator")
    return "changed"
  end
end

function operations.revive(key, entry)
  return entry and entry.state == "dead" and operations.retry(key, entry)
end

function operations.remove(key, entry, only_timer)
  for _, control_key in ipairs(hooks.control_keys) do
    if key == control_key then
      return "protected"
    end
  end
  local had_timer = delays.cancel(key)
  if only_timer or not entry then
    return had_timer and "changed"
  end
  redis.call("HDEL", K.failures, key)
  state.remove(key, entry)
  for _, removed in ipairs(hooks.removed) do
    removed(key)
  end
  return "changed"
end

local function first_keys(in_state)
  local keys = redis.call("ZRANGE", entries.ZSETS[in_state] or K.delayed, 0, KEYS_PER_CALL - 1)
  for i, member in ipairs(keys) do
    keys[i] = entries.key_of(member, in_state)
  end
  if in_state == "ready" and #keys < KEYS_PER_CALL then
    for _, member in ipairs(redis.call("ZRANGE", K.grouped, 0, KEYS_PER_CALL - #keys - 1)) do
      keys[#keys + 1] = groups.key_of(member)
    end
  end
  return keys
end

local function run(request)
  local keys = request.state and first_keys(request.state) or request.keys
  local reply =
    { changed = {}, protected = {}, more = request.state ~= nil and #keys == KEYS_PER_CALL }
  for _, key in ipairs(keys) do
    local result = operations[request.op](key, entries.load(key), request.state == "delayed")
    if result then
      table.insert(reply[result], key)
    end
  end
  return reply
end

return { run = run }
