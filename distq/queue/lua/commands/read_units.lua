-- read_units: one unit's status, or one page of the members that are pending.
-- Reply  {status}; or {cursor, pending = [[sequence, member]]}
local K = require("keys")
local util = require("redis.lua.lib.util")
local entries = require("queue.lua.lib.entries")
local units = require("queue.lua.lib.units")

local operations = {}

function operations.unit_status(request)
  return { status = units.load(request.unit).status }
end

function operations.pending_members(request)
  local pending = {}
  local cursor = util.scan("HSCAN", K.homes, request.cursor, function(member, text)
    local membership = units.decode_membership(text)
    local entry = entries.load(membership.key)
    local leased = entry.state == "leased" and tonumber(membership.sequence, 16) <= entry.sequence
    if entry.state ~= "dead" and not leased then
      pending[#pending + 1] = { membership.sequence, member }
    end
  end)
  return { cursor = cursor, pending = pending }
end

local function run(request)
  return operations[request.op](request)
end

return { run = run }
