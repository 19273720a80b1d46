-- The log of what changed.
--
--   log     stream  one entry for each call that changed something
--   recent  stream  for the last few entries that stored bulks (see bulks.lua), under the same ids:
--                   the entry without the bulks' keys, the time, and each bulk's index and rows.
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
local entry, listed, bulk_keys, bulk_fields, concerns_cycles

local function begin_entry()
  entry, listed = { put = {}, removed = {}, touched = {} }, {}
  bulk_keys, bulk_fields, concerns_cycles = {}, {}, false
end

call.on_start(function()
  log.nonce = nil
  begin_entry()
end)

-- A command that sets versions begins with this. The nonce is random, and is also their new value.
-- `seen` is how many changes a worker had read when it decided.
function log.begin(nonce, seen)
  log.nonce, entry.seen = nonce, seen
end

-- For a command that gets no nonce, and finds that it must set a version after all.
function log.begin_anyway()
  log.nonce = log.nonce or table.concat(call.server_time)
end

-- `how` is put, removed, or touched (its decision or allocation changed, not the object). A change
-- that `is_quiet` can outdate no decision, so the leader is not woken for it.
function log.add(key, how, is_quiet)
  if listed[key] ~= how and (how ~= "touched" or not listed[key]) then
    listed[key], concerns_cycles = how, concerns_cycles or not is_quiet
    table.insert(entry[how], key)
  end
end

function log.add_bulk(keys, index, rows)
  for _, key in ipairs(keys) do
    bulk_keys[#bulk_keys + 1] = key
  end
  concerns_cycles = true
  bulk_fields[#bulk_fields + 1] = index
  bulk_fields[#bulk_fields + 1] = rows
end

function log.note_meters(account)
  entry.metered = entry.metered or {}
  entry.metered[#entry.metered + 1] = account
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

-- The last entry that the requeuer has dealt with. It need not deal with the quiet ones.
function log.cursor()
  local cursor = meta.fields.cursor or "0-0"
  local is_done = tonumber(string.match(cursor, "^%d+")) >= (tonumber(meta.fields.changed) or 1 / 0)
  return is_done and log.head() or cursor
end

call.on_flush(function()
  local count = #entry.put + #entry.removed + #entry.touched + #bulk_keys + #(entry.metered or "")
  if count == 0 then
    return
  end
  entry.after = log.head()
  count = count + log.length()
  local changed = meta.fields.changed or log.length()
  meta.set("changed", concerns_cycles and count or changed)
  log.begin_anyway()
  meta.set("head", util.int(count) .. "-" .. log.nonce)
  if bulk_keys[1] then
    local rest, now = cjson.encode(entry), util.int(call.now)
    redis.pcall(
      "XADD",
      K.recent,
      "MAXLEN",
      RECENT_KEEPS,
      log.head(),
      rest,
      now,
      unpack(bulk_fields)
    )
    redis.call("PEXPIRE", K.recent, RECENT_MS)
    for _, key in ipairs(entry.touched) do
      bulk_keys[#bulk_keys + 1] = key
    end
    entry.touched = bulk_keys
  end
  local oldest = math.max(count - LOG_KEEPS - 2 * redis.call("HLEN", K.versions), 0)
  redis.call("XADD", K.log, "MINID", util.int(oldest), log.head(), "changes", cjson.encode(entry))
  if concerns_cycles then
    util.notify(K.bell)
  end
  begin_entry()
end)

return log
