"""A permit is a task that its own caller runs. ``lua/lib/runner.lua`` is the place to start."""
