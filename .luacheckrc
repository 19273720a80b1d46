-- Redis runs Lua 5.1, and lets a script make no globals.
std = "lua51"
read_globals = { "cjson", "redis" }
max_line_length = 100

-- Everything else gets the call's arguments through this module.
files["distq/redis/lua/lib/call.lua"] = { read_globals = { "ARGV", "KEYS" } }
