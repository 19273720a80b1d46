-- presence: say that a process is alive or is leaving, and list those that are alive.
-- Request name with fields (JSON; absent when leaving); or nothing, just to look
-- Reply   {processes = {name: fields}, usage}
--
--   processes  hash  name -> "<when it last spoke> <fields>"
local SILENT_MS = 10000

if request.fields then
  redis.call("HSET", K.processes, request.name, int(server_now) .. " " .. request.fields)
  redis.call("PEXPIRE", K.processes, SILENT_MS)
elseif request.name then
  redis.call("HDEL", K.processes, request.name)
end
local processes = {}
for name, text in pairs(read_hash(K.processes)) do
  local at, fields = string.match(text, "^(%d+) (.*)$")
  if tonumber(at) > server_now - SILENT_MS then
    processes[name] = fields
  elseif request.name then
    redis.call("HDEL", K.processes, name)
  end
end
return { processes = processes, usage = not request.name and read_hash(K.usage) or nil }
