"""Queues of keys over one Lua state machine, which ``lua/state.lua`` describes."""
