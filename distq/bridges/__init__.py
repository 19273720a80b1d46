"""Bridges carry decisions out to the systems that act on them."""
