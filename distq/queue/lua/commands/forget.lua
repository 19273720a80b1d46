-- forget: reset a key's failure count.
local K = require("keys")
local entries = require("queue.lua.lib.entries")
local state = require("queue.lua.lib.state")

local function cancel_backoff(key)
  local entry = entries.load(key)
  if entry and entry.state == "backoff" then
    state.remove(key, entry)
  elseif entry and entry.note.deferred and entry.note.deferred.to == "backoff" then
    entry.note.deferred = nil
    entries.save(key, entry)
  end
end

local function run(request)
  redis.call("HDEL", K.failures, request.key)
  if request.cancel_backoff then
    cancel_backoff(request.key)
  end
  local entry = request.reset_attempts and entries.load(request.key)
  if entry then
    entry.attempts = 0
    entries.save(request.key, entry)
  end
end

return { run = run }
