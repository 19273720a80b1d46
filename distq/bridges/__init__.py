"""Bridges carry decisions to the systems that run the work. ``interface.py`` says how."""
