-- Reading keys. Each row is five blobs: key, version, object, decision, claim; "" where absent.
-- include store/lua/log.lua
local ROWS_PER_COMMAND = 1000

-- `wants_object` says which keys' objects to send, if not all.
local function attach_rows(keys, wants_object)
  for first = 1, #keys, ROWS_PER_COMMAND do
    local some = { unpack(keys, first, math.min(first + ROWS_PER_COMMAND - 1, #keys)) }
    local versions = redis.call("HMGET", K.versions, unpack(some))
    local decisions = redis.call("HMGET", K.decisions, unpack(some))
    local claims = redis.call("HMGET", K.claims, unpack(some))
    for i, key in ipairs(some) do
      local wanted = versions[i] and (not wants_object or wants_object[key])
      attach(key)
      attach(versions[i])
      attach(wanted and redis.call("HGET", K.objects, key))
      attach(decisions[i])
      attach(claims[i])
    end
  end
end

local function position()
  return {
    now = now, head = log_head(), cursor = meta.cursor or "0-0", epoch = meta.epoch or "",
    counted = is_counted(), tick = meta_number("tick"), shadow = meta.bridge == "shadow",
  }
end
