-- revoke: take back an admission that cannot be carried out, and try it again much later.
-- Request nonce, key, version, token (of the outbox's lease), priority, timeout (ms);
--         the decision to store is the one blob
-- Reply   {revoked}
-- Without the lease, another replica may be lifting the gate this very moment.
-- include store/lua/queueing.lua
-- include store/lua/line.lua
local key = request.key
local lease = decode(redis.call("HGET", K.out_entries, key))
if not lease or lease.token ~= request.token or version_of(key) ~= request.version then
  return { revoked = false }
end
local claim = load_claim(key)
set_held(claim, {})
save_claim(key, claim)
redis.call("HSET", K.decisions, key, blob(0))
redis.call("HSET", K.versions, key, nonce)
redis.call("HDEL", K.doubts, key)
log_change(key, "touched")
if not load_entry(key) then
  cause = "delivery_failed"
  local plan = { at = now, backoff = request.timeout, timeout = request.timeout }
  make_parked(key, new_entry(request.priority, RECHECK), plan)
end
close_books()
return { revoked = true }
