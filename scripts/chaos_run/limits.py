"""The limits that the run sets. The actors declare them to distq, and the checker enforces them."""

from __future__ import annotations

SHORT_LEASE, DEFAULT_LEASE = 0.6, 30
SHORT_CELERY_LEASE = 20
"""It outlasts the faults to Redis that can follow each other, as the default outlasts real ones."""
PULSE = 0.02
GPU = "nvidia.com/gpu"
GPUS = ["0", "1", "2", "3"]
CLUSTERS = ["east", "north", "west"]
FLAVORS = ["old", "new"]
NOMINAL_QUOTA = 2
BORROWING_LIMITS = {"a": 1, "b": 2, "c": 3}
"""By ClusterQueue. Each has that quota and this limit in each flavor."""

LIMITS = {
    "team a": 8,
    "team b": 12,
    "teams": 16,
    "customer": 1,
    "cohort": len(GPUS),
    "share borrower": len(GPUS),
    "share owner": 3,
    "pool cpu": 4,
    "cluster": 6,
    "gpu": 1,
    "flavor": NOMINAL_QUOTA * len(BORROWING_LIMITS),
    "no flavor": 0,
    **{f"queue {name}": NOMINAL_QUOTA + limit for name, limit in BORROWING_LIMITS.items()},
}
"""A use such as "customer=acme" has the limit "customer" to itself."""

RATES = {"metered": (3, 1), "slowly metered": (8, 60)}
"""So many admissions in so many seconds."""
TOKEN_RATE = 300, 1
