-- Where new work joins the queue if tenants take turns. Without this, one tenant's backfill would
-- keep the others' work from so much as reaching the wait queues.
--
--   arrivals  hash  "priority tenant" -> the arrival that its latest key was given
--
-- A key goes just behind its tenant's latest, but passes none of the first hundred. So a short
-- queue stays in order of arrival, and in a long one the tenants' keys alternate.
local K = require("keys")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")
local state = require("queue.lua.lib.state")

local NEVER_PASSED = 100

local arrivals = {}

local function last_never_passed(priority)
  local score = util.int(entries.score(priority, entries.NEW))
  local member = redis.call("ZRANGEBYSCORE", K.ready, score, score, "LIMIT", NEVER_PASSED - 1, 1)[1]
  return member and tonumber(string.sub(member, 1, entries.SEQUENCE_WIDTH), 16)
end

function arrivals.enqueue(key, priority, tenant)
  if not tenant or entries.load(key) then
    return state.enqueue(key, priority, entries.NEW, "added")
  end
  local entry, field = entries.new(priority, entries.NEW), util.int(priority) .. " " .. tenant
  local sequence, behind = meta.next_sequence(), last_never_passed(priority)
  local latest = tonumber(redis.call("HGET", K.arrivals, field)) or 0
  entry.arrival = behind and math.max(behind, latest) + 1 or sequence
  redis.call("HSET", K.arrivals, field, util.int(entry.arrival))
  state.make_ready(key, entry, "added", true)
end

function arrivals.forget_if_drained()
  if redis.call("EXISTS", K.ready) == 0 then
    redis.call("UNLINK", K.arrivals)
  end
end

return arrivals
