-- fetch: some rows, or what it takes to find the throttles among them.
-- Reply  `rows.moment()`, and what each operation adds
local K = require("keys")
local objects = require("store.lua.lib.objects")
local rows = require("store.lua.lib.rows")

local POLICIES_PER_PAGE = 500

local operations = {}

-- Adds after, if more follow.
function operations.fetch_policies(request, reply)
  local keys = {}
  for _, prefix in ipairs(request.prefixes) do
    local after = request.after and request.after > prefix and request.after or prefix
    for _, key in ipairs(objects.in_group("policy", POLICIES_PER_PAGE - #keys, after, prefix)) do
      keys[#keys + 1] = key
    end
  end
  reply.after = keys[POLICIES_PER_PAGE]
  return keys
end

-- Adds more, the keys whose rows did not fit.
function operations.fetch_throttles(request, reply)
  local keys = {}
  reply.more = {}
  for key in pairs(require("limits.lua.lib.selection").rules_in(request.fields)) do
    table.insert(#keys < POLICIES_PER_PAGE and keys or reply.more, key)
  end
  return keys
end

function operations.fetch_rows(request)
  -- Keys start with a capital, so any workload's group sorts before the policies.
  local any_groups = redis.call("ZRANGEBYLEX", K.groups, "-", "(policy", "LIMIT", 0, 1)[1]
  local keys = {}
  for _, key in ipairs(request.keys) do
    keys[#keys + 1] = key
    for _, member in ipairs(any_groups and objects.in_group(key) or {}) do
      keys[#keys + 1] = member
    end
  end
  return keys
end

local function run(request)
  local reply = rows.moment()
  rows.attach(operations[request.op](request, reply), nil, true)
  return reply
end

return { run = run }
