-- push: each key is leased once more, whatever it was waiting for; now, or `after` a delay.
local K = require("keys")
local meta = require("redis.lua.lib.meta")
local entries = require("queue.lua.lib.entries")
local state = require("queue.lua.lib.state")

-- It takes the place of a push that was to come later.
local function push(key, priority, request)
  local delays = require("queue.lua.lib.delays")
  local group, pending = request.group, delays.pushed(key)
  if pending then
    priority = request.raise_only and math.max(priority, pending.priority) or priority
    group = group or pending.group
  end
  if request.after then
    local how = { priority = priority, group = group, raise_only = request.raise_only }
    return delays.push(key, request.after, how)
  elseif pending then
    delays.cancel(key)
  end
  state.enqueue(key, priority, entries.NEW, "added", group, request.raise_only)
end

local function run(request)
  local keys, priorities = request.keys, request.priorities or {}
  local known = redis.call("HMGET", K.entries, unpack(keys))
  local pending = meta.fields.has_delays and redis.call("HMGET", K.delayed_as, unpack(keys)) or {}
  local is_plain, new, of_new = not (request.after or request.group), {}, {}
  for i, key in ipairs(keys) do
    if known[i] or pending[i] or not is_plain then
      state.add_new(new, of_new) -- They have come before it.
      new, of_new = {}, {}
      push(key, priorities[i] or 0, request)
    else
      new[#new + 1], of_new[#new + 1] = key, priorities[i] or 0
    end
  end
  state.add_new(new, of_new)
end

return { run = run }
