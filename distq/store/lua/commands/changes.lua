-- changes: the log entries after one, and the present rows of the keys that they name.
-- Reply  `rows.moment()`, with entries [[id, changes as JSON, how many blobs its bulks have, their
--        time]], whose blobs come before the rows, and the present meters of the accounts that
--        they name; or with gap, if the log does not go on from there. Once the last entry is the
--        head, the reader has the exact present state, and also gets active (see
--        wait_queues.lua), renewals (see schedules.lua) and, if it asked, usage.
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local log = require("store.lua.lib.log")
local rows = require("store.lua.lib.rows")

local KEYS_PER_PAGE, KEYS_PER_LONG_ENTRY, LONG_ENTRY = 500, 20, 2000
local RENEWALS_PER_CALL = 200

-- {id: {key: true}}, or nil if the log lacks one of those entries.
local function known_rows(ahead)
  local known = {}
  for id, keys in pairs(ahead) do
    if not log.has(id) then
      return nil
    end
    known[id] = {}
    for _, key in ipairs(keys) do
      known[id][key] = true
    end
  end
  return known
end

local function of_kinds(keys, kinds)
  local wanted = {}
  for _, key in ipairs(keys) do
    wanted[#wanted + 1] = kinds[string.match(key, "^[^/]*")] and key or nil
  end
  return wanted
end

local function run(request)
  local reply, known = rows.moment(), known_rows(request.ahead or {})
  local last, page, keys, listed, wants_object = request.after, {}, {}, {}, {}
  local own_bulks, kinds, size = request.own_bulks or {}, request.kinds, 0
  local has_recent = last ~= reply.head and redis.call("EXISTS", K.recent) == 1
  reply.gap, reply.meters = not known, {}
  while not reply.gap and last ~= reply.head and #keys + size < KEYS_PER_PAGE do
    local entry = redis.call("XRANGE", K.log, "(" .. last, "+", "COUNT", "1")[1]
    local recent = entry and has_recent and redis.call("XRANGE", K.recent, entry[1], entry[1])[1]
    local text = recent and recent[2][1] or entry and entry[2][2]
    local logged = text and cjson.decode(text)
    if not logged or logged.after ~= last then
      reply.gap = true
      break
    end
    last = entry[1]
    for _, how in ipairs({ "put", "removed", "touched" }) do
      for _, key in ipairs(kinds and of_kinds(logged[how], kinds) or logged[how]) do
        wants_object[key] = wants_object[key] or how ~= "touched"
        if not listed[key] and not (known[last] and known[last][key]) then
          keys[#keys + 1], listed[key] = key, true
        end
      end
    end
    for _, account in ipairs(logged.metered or {}) do
      if not reply.meters[account] then
        reply.meters[account], size = redis.call("HGET", K.meters, account) or "", size + 1
      end
    end
    local blobs = recent and not (kinds or own_bulks[last]) and #recent[2] - 2 or 0
    for i = 1, blobs do
      call.attach(recent[2][i + 2])
    end
    page[#page + 1] = { last, text, blobs, recent and recent[2][2] or "" }
    size = size + ((blobs > 0 or #text > LONG_ENTRY) and KEYS_PER_LONG_ENTRY or 1)
  end
  if reply.gap then
    return reply
  end
  rows.attach(keys, wants_object, request.with_tasks)
  reply.entries = page
  if last == reply.head then
    reply.active, reply.usage = util.read_hash(K.opened), request.usage and util.read_hash(K.usage)
    local now = util.int(reply.now)
    reply.renewals =
      redis.call("ZRANGEBYSCORE", K.renewals, "-inf", now, "LIMIT", 0, RENEWALS_PER_CALL)
  end
  return reply
end

return { run = run }
