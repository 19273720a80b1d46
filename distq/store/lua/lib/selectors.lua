-- The throttles by what they select, so that a write need not read them all.
--
--   selectors  zset  "signature values throttle", in text order: see store/policies.py
local K = require("keys")
local util = require("redis.lua.lib.util")

local selectors = {}

function selectors.update(removed, added)
  for _, member in ipairs(removed or {}) do
    redis.call("ZREM", K.selectors, member)
  end
  for _, member in ipairs(added or {}) do
    redis.call("ZADD", K.selectors, 0, member)
  end
end

-- Add the signatures that begin with a label's key to a list.
function selectors.add_signatures(label, signatures)
  local from, to = "[" .. label .. ",", "(" .. label .. ",\255"
  while true do
    local member = redis.call("ZRANGEBYLEX", K.selectors, from, to, "LIMIT", 0, 1)[1]
    if not member then
      return
    end
    signatures[#signatures + 1] = string.match(member, "^%S+")
    from = "(" .. signatures[#signatures] .. " \255"
  end
end

function selectors.in_bucket(bucket)
  return util.with_prefix(K.selectors, bucket .. " ")
end

return selectors
