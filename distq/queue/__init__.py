"""Queues of keys over one Lua state machine, which ``lua/lib/state.lua`` describes."""
