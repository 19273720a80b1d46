-- presence: say that a process is alive or is leaving, or list those that are alive.
-- Reply  for a list, {processes = {name: fields}}
--
--   processes  hash  name -> "<when it last spoke> <fields>"
local K = require("keys")
local call = require("redis.lua.lib.call")
local util = require("redis.lua.lib.util")

local SILENT_MS = 10000

local function alive_and_silent()
  local alive, silent = {}, {}
  for name, text in pairs(util.read_hash(K.processes)) do
    local at, fields = string.match(text, "^(%d+) (.*)$")
    local processes = tonumber(at) > call.server_now - SILENT_MS and alive or silent
    processes[name] = fields
  end
  return alive, silent
end

local operations = {}

function operations.announce(request)
  if request.fields then
    redis.call(
      "HSET",
      K.processes,
      request.name,
      util.int(call.server_now) .. " " .. request.fields
    )
    redis.call("PEXPIRE", K.processes, SILENT_MS)
  else
    redis.call("HDEL", K.processes, request.name)
  end
  local _, silent = alive_and_silent()
  for name in pairs(silent) do
    redis.call("HDEL", K.processes, name)
  end
end

function operations.list_processes()
  return { processes = (alive_and_silent()) }
end

local function run(request)
  return operations[request.op](request)
end

return { run = run }
