-- Ways to put a key in a partition's queue, besides `enqueue`.
-- include queue/lua/settle.lua

-- Another cycle, behind new work and without cutting a backoff. A key that is leased is left
-- alone: the leader looks at it again when its commit is logged.
local function recheck(key, priority)
  local entry = load_entry(key)
  if not entry then
    make_ready(key, new_entry(priority, RECHECK))
  elseif entry.state == "parked" then
    entry.priority = priority
    wake(key, entry)
  end
end

-- One of a gang's members has changed. The gang goes as early as its most urgent one.
local function enqueue_gang(key, priority)
  local entry = load_entry(key)
  local pending = entry and (entry.state == "ready" or entry.state == "leased")
  enqueue(key, pending and math.max(entry.priority, priority) or priority, NEW)
end
