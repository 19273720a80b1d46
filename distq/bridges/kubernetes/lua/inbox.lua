-- The outbox is a queue of its own, whose keys start with "out_". A partition's scripts cannot
-- run a second state machine, so they leave keys in its inbox (see `deliver`) for `pop` to add.
--
--   inbox  zset  key -> when it came
-- include queue/lua/state.lua
function hooks.before_pop()
  local arrivals = redis.call("ZPOPMIN", K.inbox, 500)
  cause = "added"
  for i = 1, #arrivals, 2 do
    enqueue(arrivals[i], 0, NEW)
  end
  return redis.call("EXISTS", K.inbox) == 1
end
