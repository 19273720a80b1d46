"""How Python reaches Redis: Lua scripts over a fixed set of keys, and lists to block on."""
