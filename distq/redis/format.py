"""The versions of the stored format.

Each queue and partition records the oldest format that can read its data. That number rises only
when a request stores something that needs a newer one, so until then releases can share a Redis.
"""

FIRST_FORMAT = 1
NEWEST_FORMAT = 3
"""The highest that this release can read. Every script refuses data that requires a higher one."""
