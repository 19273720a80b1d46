-- How many replicas a write waits for. That rises by itself, and falls only by `replicas.lose`: to
-- a primary, a replica that has been promoted in its place looks like one that has crashed.
--
--   meta  replicas, replica_addresses, and replication_id, which is that of the primary that had
--         them; replicas_lost and replicas_lost_at, while fewer are left; and replicas_mark,
--         the primary's id and offset when it went on without one that was still connected
local call = require("redis.lua.lib.call")
local meta = require("redis.lua.lib.meta")
local server = require("redis.lua.lib.server")
local util = require("redis.lua.lib.util")

-- A replica that has come back could be promoted at once.
local LOOK_FOR_LOST_EVERY_MS = 10
local DAY_MS = 86400000

local replicas = {}

local parse = util.memoized(function(info)
  local addresses, offsets = {}, {}
  for ip, port, offset in string.gmatch(info, "ip=([^,]+),port=(%d+),state=online,offset=(%d+)") do
    addresses[#addresses + 1], offsets[#offsets + 1] = ip .. ":" .. port, tonumber(offset)
  end
  local id, earlier_id, offset =
    string.match(info, "master_replid:(%x+)%s+master_replid2:(%x+)%s+master_repl_offset:(%d+)")
  return {
    addresses = addresses,
    offsets = offsets,
    id = id,
    earlier_id = earlier_id,
    offset = offset,
  }
end)

-- A replica that is slow or frozen stays connected, and must not hold up every other call.
local function count_caught_up(now)
  local id, mark = string.match(meta.fields.replicas_mark or "", "(%x+) (%d+)")
  local count = 0
  for _, offset in ipairs(now.offsets) do
    count = count + ((id ~= now.id or offset >= tonumber(mark)) and 1 or 0)
  end
  return count
end

local function set(count)
  local lost = meta.number("replicas_lost") + meta.number("replicas") - count
  if count < meta.number("replicas") then
    meta.set("replicas_lost_at", call.server_now)
  end
  meta.set("replicas", count > 0 and count or nil)
  meta.set("replicas_lost", lost > 0 and lost or nil)
  meta.set("replicas_mark", lost > 0 and meta.fields.replicas_mark or nil)
end

-- The second result is true if the server hides its replicas from scripts.
function replicas.needed()
  if meta.fields.skips_replicas == "1" then
    return 0
  end
  local fresh_for = meta.fields.replicas_lost and LOOK_FOR_LOST_EVERY_MS
  local now, stored = parse(server.info("replication", fresh_for)), meta.number("replicas")
  local is_promoted = stored > 0 and now.earlier_id == meta.fields.replication_id
  if not now.id then
    if (call.envelope.counted or 0) > stored then
      set(call.envelope.counted)
    end
    return meta.number("replicas"), true
  end
  local count = count_caught_up(now)
  if is_promoted or (count > 0 and count >= stored) then
    set(count)
    meta.set("replica_addresses", table.concat(now.addresses, " "))
    meta.set("replication_id", now.id)
  end
  return meta.number("replicas")
end

-- How many have been lost in the last day, and are not back.
function replicas.lost()
  local is_recent = call.server_now - meta.number("replicas_lost_at") < DAY_MS
  return is_recent and meta.number("replicas_lost") or 0
end

-- This server's run id, while writes go on without a replica that could take its place.
function replicas.primary_in_doubt()
  if meta.fields.replicas_lost and meta.fields.skips_replicas ~= "1" and replicas.lost() > 0 then
    return server.field("server", "run_id")
  end
end

function replicas.lose(left)
  if left < meta.number("replicas") then
    set(left)
    local now = parse(server.info("replication", 0))
    meta.set("replicas_mark", #now.addresses > left and now.id .. " " .. now.offset or nil)
  end
end

return replicas
