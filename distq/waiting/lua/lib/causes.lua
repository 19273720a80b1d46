-- Which account has kept a task in the tree waiting. Each node of the tree adds up how long it has
-- slept, and a place remembers those sums from when its task joined.
local call = require("redis.lua.lib.call")
local tree = require("waiting.lua.lib.tree")

local NOTHING = {}

local causes = {}

-- The sum of each node from this one up.
function causes.sums(path)
  local node, sums = tree.load(path), {}
  while node do
    sums[#sums + 1] = node.slept + (node.asleep and call.now or 0)
    node = node.parent ~= "" and tree.node(node.parent)
  end
  return sums
end

-- Returns the account that has slept longest since the task joined, and for how long. A wide
-- account is often full without being in the way, so a narrower one needs only half as long.
function causes.of(place)
  local node, before = tree.node(place.path), place.slept or NOTHING
  local cause, longest, of_size = nil, 0, 0
  for i, sum in ipairs(causes.sums(place.path)) do
    -- A node that had no awake child meanwhile has begun anew.
    local slept = sum - (sum >= (before[i] or 0) and before[i] or 0)
    if node.size then
      of_size = slept
    elseif node.account then
      if string.find(node.account, "^%a*Throttle/") then
        slept, of_size = math.max(slept, of_size), 0
      end
      if slept > 2 * longest then
        cause, longest = node.account, slept
      end
    end
    node = node.parent ~= "" and tree.node(node.parent)
  end
  return cause, longest
end

return causes
