-- The log of what changed.
--
--   log     stream  one entry for each call that changed something
--   recent  stream  for the last few entries that stored runs (see runs.lua), under the same ids:
--                   the entry without the runs' keys, the time, and each run's index and rows.
--                   It is only a cache, which spares every other process a look-up of each key.
--
-- An entry names keys and not their rows, so a reader fetches each key's newest state. Its id is
-- "<changes so far>-<nonce>", and it names the id before it. A reader therefore notices a trimmed
-- log, and one that a failover has rewritten.
local K = require("keys")
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local util = require("redis.lua.lib.util")

local LOG_KEEPS = 10000 -- changes, and two more for each object: past that a reload is quicker

local RECENT_KEEPS, RECENT_MS = "100", "10000"

local log = {}
local entry, listed, notes = { put = {}, removed = {}, touched = {} }, {}, 0
local run_keys, run_fields = {}, {}

-- A command that sets versions begins with this. The nonce is random, and is also their new value.
-- `seen` is how many changes a worker had read when it decided.
function log.begin(nonce, seen)
  log.nonce, entry.seen = nonce, seen
end

-- For a command that gets no nonce, and finds that it must set a version after all.
function log.begin_anyway()
  log.nonce = log.nonce or table.concat(call.server_time)
end

-- `how` is put, removed, or touched (its decision or allocation changed, not the object).
function log.add(key, how)
  if how ~= "touched" or not listed[key] then
    listed[key] = true
    table.insert(entry[how], key)
  end
end

function log.add_run(keys, index, rows)
  for _, key in ipairs(keys) do
    run_keys[#run_keys + 1] = key
  end
  run_fields[#run_fields + 1] = index
  run_fields[#run_fields + 1] = rows
end

-- `what` is admitted or expired: see admissions.lua.
function log.note(what, member)
  entry[what] = entry[what] or {}
  table.insert(entry[what], member)
  notes = notes + 1
end

function log.head()
  return meta.fields.head or "0-0"
end

-- How many changes there have ever been.
function log.length()
  return tonumber(string.match(log.head(), "^%d+"))
end

-- A row that did not decode was replaced. A reader that had a good copy would see no change.
function log.note_mended()
  entry.mended = true
end

-- Whether the caller's snapshot is of this history. After a failover it may be of a lost one.
function log.has(id)
  return id == log.head() or redis.call("XRANGE", K.log, id, id)[1] ~= nil
end

-- The last entry that the requeuer has dealt with.
function log.cursor()
  return meta.fields.cursor or "0-0"
end

call.on_flush(function()
  local count = #entry.put + #entry.removed + #entry.touched + #run_keys + notes
  if count == 0 then
    return
  end
  entry.after = log.head()
  count = count + log.length()
  log.begin_anyway()
  meta.set("head", util.int(count) .. "-" .. log.nonce)
  if run_keys[1] then
    local rest, now = cjson.encode(entry), util.int(call.now)
    redis.pcall("XADD", K.recent, "MAXLEN", RECENT_KEEPS, log.head(), rest, now, unpack(run_fields))
    redis.call("PEXPIRE", K.recent, RECENT_MS)
    for _, key in ipairs(entry.touched) do
      run_keys[#run_keys + 1] = key
    end
    entry.touched, run_keys, run_fields = run_keys, {}, {}
  end
  local oldest = math.max(count - LOG_KEEPS - 2 * redis.call("HLEN", K.versions), 0)
  redis.call("XADD", K.log, "MINID", util.int(oldest), log.head(), "changes", cjson.encode(entry))
  util.notify(K.bell)
  entry, listed, notes = { put = {}, removed = {}, touched = {} }, {}, 0
end)

return log
