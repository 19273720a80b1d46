-- The throttles by what they select, so that a write need not read them all.
--
--   selectors  zset  "signature values throttle", in text order: see store/policies.py
--
-- The first release does not keep this up, but it raises the epoch whenever it would have to. So
-- `meta` has the epoch as of which the index is complete.
local K = require("keys")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")
local epoch = require("store.lua.lib.epoch")

local selectors = {}

function selectors.is_complete()
  return (meta.fields.indexed or "") == epoch.current()
end

function selectors.mark_complete()
  meta.set("indexed", epoch.current())
end

function selectors.has(member)
  return redis.call("ZSCORE", K.selectors, member) ~= false
end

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
