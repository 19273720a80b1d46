"""Benchmarks, each of which checks its own results. Run one with ``scripts/bench NAME``."""
