-- progress: what is left to do.
-- Reply   {ready, leased, backoff, due (timers and notices), undelivered, unfollowed (the log or
--         the ledger), leader, paused, objects}
-- include store/lua/log.lua
return {
  ready = redis.call("ZCARD", K.ready),
  leased = redis.call("ZCARD", K.leased),
  backoff = redis.call("ZCARD", K.backoff),
  due = redis.call("ZCOUNT", K.parked, "-inf", int(now))
    + redis.call("ZCOUNT", K.overrides, "-inf", int(now))
    + redis.call("HLEN", K.reports)
    + redis.call("LLEN", K.ended),
  undelivered = redis.call("HLEN", K.outbox) + redis.call("SCARD", K.stopping)
    + redis.call("ZCARD", K.out_inbox) + redis.call("HLEN", K.out_entries),
  unfollowed = log_head() ~= (meta.cursor or "0-0") or not is_counted(),
  leader = redis.call("EXISTS", K.leader) == 1,
  paused = meta.paused == "1",
  objects = redis.call("HLEN", K.versions),
}
