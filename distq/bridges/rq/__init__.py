"""The bridge to RQ. Nothing is imported here, because every work horse imports ``hooks``."""
