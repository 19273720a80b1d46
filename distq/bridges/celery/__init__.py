"""Celery's tasks wait in distq, and are published to their broker when they may start."""
