-- The stored objects, and the log of what changed. Payloads are msgpack, and opaque here.
--
--   objects    hash    key -> manifest
--   versions   hash    key -> the nonce of the last call that changed its object or decision
--   decisions  hash    key -> decision
--   log        stream  one entry for each call that changed something
--
-- An entry names keys and holds no values, so a reader fetches each key's newest state. Its id is
-- "<changes so far>-<nonce>", and it names the id before it. A reader therefore notices a trimmed
-- log, and one that a failover has rewritten.
local LOG_KEEPS = 10000 -- changes, and two more for each object: past that a reload is quicker

-- The caller draws it. The timers, which change no version, make do with the server's time.
local nonce = request.nonce or server_time[1] .. server_time[2]

local changes, changed = { put = {}, removed = {}, touched = {} }, {}

-- `how` is put, removed, or touched (its decision or claim changed, not the object).
local function log_change(key, how)
  if how ~= "touched" or not changed[key] then
    changed[key] = true
    table.insert(changes[how], key)
  end
end

local function log_head()
  return meta.head or "0-0"
end

-- Whether the caller's snapshot is of this history. After a failover it may be of a lost one.
local function in_log(id)
  return id == log_head() or redis.call("XRANGE", K.log, id, id)[1] ~= nil
end

local function write_log()
  local count = #changes.put + #changes.removed + #changes.touched
  if count == 0 then
    return
  end
  changes.after, changes.seen = log_head(), request.seen
  count = count + tonumber(string.match(changes.after, "^%d+"))
  set_meta("head", int(count) .. "-" .. nonce)
  local oldest = math.max(count - LOG_KEEPS - 2 * redis.call("HLEN", K.versions), 0)
  redis.call("XADD", K.log, "MINID", int(oldest), meta.head, "changes", cjson.encode(changes))
  ring(K.bell)
end

-- Have the key's state written to the API server, if there is one (see inbox.lua).
local function deliver(key)
  if meta.bridge == "kubernetes" then
    redis.call("ZADD", K.out_inbox, "NX", int(now), key)
    ring(K.out_marker)
  end
end

local function version_of(key)
  return redis.call("HGET", K.versions, key) or ""
end

-- A change to what throttles select raises the epoch. Until the ledger is recounted for it,
-- nothing is admitted.
local function is_counted()
  return meta.epoch == meta.counted
end
