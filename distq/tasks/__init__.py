"""A unit of work from its submission to its end, whichever framework runs it.

The lifecycle is in Lua, and ``lua/lib/states.lua`` is the place to start.
"""
