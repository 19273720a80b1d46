"""Bring what an older release stored to the present format. No other code knows of older ones."""
