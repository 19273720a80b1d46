-- read_waiting: one page of the tree's lines, each with a sample of its tasks. A sample has the
-- first few, then ever fewer, and the task that has the request's `key`.
-- Reply  {cursor, sequence, pages, lines = [{path, count, turn, samples}]}, and then the records.
--        There are about so many `pages` in all. A sample is [rank, key, order, has_record]
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local stored = require("tasks.lua.lib.stored")

local ORDER_WIDTH, NODES_PER_CALL = 34, 200
-- The more lines there are, the fewer of each one's tasks are read.
local DETAIL_IN_ALL, MOST_DETAIL = 4000, 300

local function own_rank(path, task)
  local place = task and task.place
  return place
    and place.path == path
    and redis.call(
      "ZRANK",
      K.wait_tree,
      path .. "\t" .. place.order .. task.key .. " " .. util.int(place.since)
    )
end

local function read_line(path, detail, task)
  local from, to = "(" .. path .. "\t", "(" .. path .. "\t\255"
  local count, samples = redis.call("ZLEXCOUNT", K.wait_tree, from, to), {}
  local front = redis.call("ZRANGEBYLEX", K.wait_tree, from, to, "LIMIT", 0, detail)
  local first = count > detail and redis.call("ZRANK", K.wait_tree, front[1])
  local own, rank = first and own_rank(path, task), 0
  while rank < count do
    local member = front[rank + 1]
      or redis.call("ZRANGE", K.wait_tree, first + rank, first + rank)[1]
    local key = string.match(member, "^%S+", #path + 2 + ORDER_WIDTH)
    local record = (detail > 1 or rank == 0) and redis.call("HGET", K.tasks, key)
    local order = string.sub(member, #path + 2, #path + 1 + ORDER_WIDTH)
    samples[#samples + 1] = { rank, key, order, record and true or false }
    if record then
      call.attach(record)
    end
    local following = rank + 1 + math.floor(rank / detail)
    rank = own and own - first > rank and math.min(own - first, following) or following
  end
  local tenant = string.match(path, " (~%S+)")
  local turn = tenant and tonumber(redis.call("ZSCORE", K.task_turns, tenant))
  return { count = count, turn = turn and util.int(turn), samples = samples }
end

local function run(request)
  local nodes, task = redis.call("HLEN", K.wait_nodes), request.key and stored.load(request.key)
  local detail = math.min(math.ceil(DETAIL_IN_ALL / math.max(nodes, 1)), MOST_DETAIL)
  local page = redis.call("HSCAN", K.wait_nodes, request.cursor or "0", "COUNT", NODES_PER_CALL)
  local lines = {}
  for i = 1, #page[2], 2 do
    local line = string.find(page[2][i], " =%S*$") and read_line(page[2][i], detail, task)
    if line and line.count > 0 then
      line.path, lines[#lines + 1] = page[2][i], line
    end
  end
  return {
    cursor = tostring(page[1]),
    sequence = meta.number("tick"),
    pages = math.floor(nodes / math.max(#page[2] / 2, NODES_PER_CALL)),
    lines = util.or_nil(lines),
  }
end

return { run = run }
