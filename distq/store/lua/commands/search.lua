-- search: find keys, and read totals, for a reader that holds only a part of the partition.
-- Reply  `rows.moment()`, and what each operation adds
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")
local rows = require("store.lua.lib.rows")

local NAMES_PER_PAGE, VALUES_PER_PAGE, WAIT_QUEUES_PER_PAGE = 5000, 1000, 500
local NODES_PER_PAGE = 250

local SEARCHED = {
  versions = K.versions,
  objects = K.objects,
  decisions = K.decisions,
  claims = K.claims,
  limits = K.limits,
  usage = K.usage,
  groups = K.groups,
  tasks = K.tasks,
  wait_counts = K.wait_counts,
}

local function has_any(value, blobs)
  for _, position in ipairs(blobs) do
    if string.find(value, call.blob(position), 1, true) then
      return true
    end
  end
  return false
end

local operations = {}

-- Adds cursor. It attaches each name that it finds, and its value.
function operations.find(request, reply)
  local command = request.within == "groups" and "ZSCAN" or "HSCAN"
  local count = request.within == "versions" and NAMES_PER_PAGE or VALUES_PER_PAGE
  local key, cursor = SEARCHED[request.within], request.cursor or "0"
  local page = redis.call(command, key, cursor, "MATCH", request.pattern or "*", "COUNT", count)
  for i = 1, #page[2], 2 do
    local value, is_wanted = page[2][i + 1], true
    for _, choice in ipairs(request.containing or {}) do
      is_wanted = is_wanted and has_any(value, choice)
    end
    if is_wanted then
      call.attach(page[2][i])
      call.attach(value)
    end
  end
  reply.cursor = tostring(page[1])
end

-- A wait queue's waiters are in two sets: those that need a cycle, and the held tasks.
local function count_in_lines(from, to)
  return redis.call("ZLEXCOUNT", K.lines, from, to)
    + redis.call("ZLEXCOUNT", K.task_lines, from, to)
end

local function first_in_lines(from, to, limit)
  local members = redis.call("ZRANGEBYLEX", K.lines, from, to, "LIMIT", 0, limit)
  for _, member in ipairs(redis.call("ZRANGEBYLEX", K.task_lines, from, to, "LIMIT", 0, limit)) do
    members[#members + 1] = member
  end
  table.sort(members, util.is_before)
  return { unpack(members, 1, math.min(limit, #members)) }
end

local function length_of(name)
  return count_in_lines("(" .. name .. " ", "(" .. name .. " \255")
end

-- Adds lengths, and cursor.
function operations.measure_wait_queues(request, reply)
  local name = request.cursor or "@since"
  reply.lengths = {}
  for _ = 1, WAIT_QUEUES_PER_PAGE do
    local first = first_in_lines("(" .. name .. " \255", "+", 1)[1]
    name = first and string.match(first, "^%S+") or "0"
    if not first then
      break
    end
    reply.lengths[name] = length_of(name)
  end
  reply.cursor = name
end

-- Adds cursor, and since: for each leaf of the tree of held tasks, when its first task began to
-- wait. It reads one child of each node, however many tasks wait: see waiting/lua/lib/tree.lua.
function operations.read_leaves(request, reply)
  local path = request.cursor or ""
  reply.since = {}
  for _ = 1, NODES_PER_PAGE do
    local after = "(" .. path .. "\t\255"
    local first = redis.call("ZRANGEBYLEX", K.wait_tree, after, "+", "LIMIT", "0", "1")[1]
    if not first then
      path = "0"
      break
    end
    local tab = string.find(first, "\t", 1, true)
    path = string.sub(first, 1, tab - 1)
    if string.find(path, " =", 1, true) then
      reply.since[path] = string.sub(first, string.find(first, " ", tab, true) + 1)
    end
  end
  reply.cursor = path
end

-- Adds members ("rank key"), length, and ahead: how many come before `after`.
function operations.read_wait_queue(request, reply)
  local start = "(" .. request.name .. " "
  local after = start .. (request.after or "")
  local members = first_in_lines(after, start .. "\255", request.limit)
  for i, member in ipairs(members) do
    members[i] = string.sub(member, #start)
  end
  reply.members, reply.length = util.or_nil(members), length_of(request.name)
  reply.ahead = count_in_lines(start, after)
end

-- Adds with_waiters (those of the wait queues that have any) and parked (how many keys are).
-- It attaches each account's usage.
function operations.read_accounts(request, reply)
  for _, usage in ipairs(redis.call("HMGET", K.usage, unpack(request.accounts))) do
    call.attach(usage)
  end
  reply.with_waiters, reply.parked = {}, redis.call("ZCARD", K.parked)
  for _, name in ipairs(redis.call("EXISTS", K.lines) == 1 and request.wait_queues or {}) do
    if util.with_prefix(K.lines, name .. " ", 1)[1] then
      table.insert(reply.with_waiters, name)
    end
  end
end

-- Adds used, as text.
function operations.read_past_usage(request, reply)
  reply.used = {}
  for i, gauge in ipairs(request.gauges) do
    reply.used[i] = string.format("%.17g", require("limits.lua.lib.share").past_usage(gauge))
  end
end

-- Adds keys.
function operations.list_preemptors(_, reply)
  reply.keys = util.or_nil(redis.call("SMEMBERS", K.preemptors))
end

local function run(request)
  local reply = rows.moment()
  operations[request.op](request, reply)
  return reply
end

return { run = run }
