-- fetch: the rows of some keys and of their observed decisions; or one page of the policies' rows.
-- Reply  `rows.moment()`, with after (if more policies follow)
local K = require("keys")
local objects = require("store.lua.lib.objects")
local rows = require("store.lua.lib.rows")

local POLICIES_PER_PAGE = 500

local operations = {}

function operations.fetch_policies(request, reply)
  local keys = objects.in_group("policy", POLICIES_PER_PAGE, request.after)
  reply.after = keys[POLICIES_PER_PAGE]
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
  rows.attach(operations[request.op](request, reply))
  return reply
end

return { run = run }
