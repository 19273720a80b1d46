"""How distq reaches Redis: connecting, running a Lua script exactly once, and blocking."""
