-- pop: lease the best ready keys. One whose last lease lapsed is leased alone.
-- Reply  {keys, entries (beside keys; for a first attempt only the part before the bar), now,
--        lost = [positions, from 0, of the leases to finish that had passed on], urgent_for
--        (how long the first key that it left to others has been ready)}, and what the
--        hook `leased` adds
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local bell = require("queue.lua.lib.bell")
local entries = require("queue.lua.lib.entries")
local hooks = require("queue.lua.lib.hooks")
local leases = require("queue.lua.lib.leases")

-- Returns the positions of the leases that had passed on.
local function finish(finished, failing)
  local keys, tokens = {}, {}
  for i = 1, #finished / 2 do
    keys[i], tokens[i] = finished[2 * i - 1], finished[2 * i]
  end
  local lost = leases.finish(keys, tokens)
  if not (lost[1] or failing) then
    redis.call("HDEL", K.failures, unpack(keys))
    return nil
  end
  local keeps = {}
  for _, key in ipairs(failing or {}) do
    keeps[key] = true
  end
  for _, position in ipairs(lost) do
    keeps[keys[position + 1]] = true
  end
  for _, key in ipairs(keys) do
    if not keeps[key] then
      redis.call("HDEL", K.failures, key)
    end
  end
  return util.or_nil(lost)
end

-- Returns whether a hook has more to do.
local function run_hooks()
  local more = false
  for _, before_pop in ipairs(hooks.before_pop) do
    more = before_pop() or more
    call.flush() -- What it has enqueued can be popped right now.
  end
  return more
end

-- Lease keys from the front of `keys`, and cut the rest off it. Returns their entries' texts.
local function lease(keys, token, deadline)
  local now, sequence, score = call.now, meta.next_sequence(), util.int(deadline)
  local first_lease = string.format(entries.PROGRESS, "leased", 1, 0, now, sequence, token)
  local texts, fields, scores = {}, {}, {}
  for i, text in ipairs(redis.call("HMGET", K.entries, unpack(keys))) do
    local entry = string.find(text, "|", 1, true) and entries.decode(text)
    local alone = entry and entry.lapses > 0
    if alone and i > 1 then
      break
    elseif entry then
      entry.state, entry.token, entry.sequence = "leased", token, sequence
      entry.attempts = entry.attempts + 1
      entry.first = entry.attempts == 1 and now or entry.first
      entry.note.forgiven = alone or nil
      text = entries.encode(entry)
    end
    texts[i] = text
    fields[2 * i - 1], fields[2 * i] = keys[i], entry and text or text .. first_lease
    scores[2 * i - 1], scores[2 * i] = score, keys[i]
    if alone then
      break
    end
  end
  for i = #keys, #texts + 1, -1 do
    keys[i] = nil
  end
  redis.call("HSET", K.entries, unpack(fields))
  redis.call("ZADD", K.leased, unpack(scores))
  if deadline < meta.number("leader_wakes_at") then
    bell.ring_by(deadline)
  end
  return texts
end

-- These two lease up to the limit, into `keys`. They return the entries, and whether some stay.

local function pop_in_order(keys, request, reply)
  local bound, first, limit = request.below or request.at_least, 0, request.limit
  if bound then
    local score = util.int(entries.score(bound, entries.RECHECK))
    local urgent = redis.call("ZCOUNT", K.ready, "-inf", score)
    first, limit = request.below and urgent or 0, request.below and limit or math.min(urgent, limit)
  end
  if first > 0 then
    local key = entries.key_of(redis.call("ZRANGE", K.ready, "0", "0")[1], "ready")
    reply.urgent_for = call.now - entries.load(key).since
    util.notify(K.urgent)
  end
  -- One more than asked for shows whether any stay behind.
  local members = redis.call("ZRANGE", K.ready, util.int(first), util.int(first + limit))
  local start = entries.SEQUENCE_WIDTH + 1
  for i = 1, math.min(#members, limit) do
    keys[i] = string.sub(members[i], start)
  end
  local texts = keys[1] and lease(keys, request.token, call.now + request.lease)
  if texts then
    redis.call("ZREMRANGEBYRANK", K.ready, util.int(first), util.int(first + #keys - 1))
  end
  return texts, #keys < #members
end

local function pop_by_turns(keys, request)
  local groups = require("queue.lua.lib.groups")
  local key, take = groups.next()
  while key and #keys < request.limit do
    local alone = string.find(redis.call("HGET", K.entries, key), "^[^|]*|%a+ %d+ [1-9]")
    if alone and keys[1] then
      break
    end
    take()
    keys[#keys + 1] = key
    key, take = groups.next()
    if alone then
      break
    end
  end
  return keys[1] and lease(keys, request.token, call.now + request.lease), key ~= nil
end

local function run(request)
  local keys = {}
  local lost = request.finished and finish(request.finished, request.failing)
  local reply = { keys = keys, now = call.now, lost = lost }
  for _, forgiven in ipairs(request.forgiven or {}) do
    require("queue.lua.lib.lapses").forgive(unpack(forgiven))
  end
  local more = run_hooks()

  local texts, some_stay
  if meta.fields.paused ~= "1" then
    local has_turns = meta.fields.has_groups and redis.call("EXISTS", K.turns) == 1
    texts, some_stay = (has_turns and pop_by_turns or pop_in_order)(keys, request, reply)
  end
  reply.entries = texts or {}
  for _, leased in ipairs(hooks.leased) do
    leased(keys, reply)
  end

  if some_stay or more then
    util.notify(K.marker)
  else
    redis.call("DEL", K.marker)
  end
  return reply
end

return { run = run }
