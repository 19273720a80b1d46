"""What each customer may use."""

import distq

LIMITS = [
    # This is the free plan.
    distq.throttle("each", per="customer", count=1, rate="10/h", max_waiting=20),
]
PLANS = {
    "free": {},
    "team": {"count": 3, "rate": "100/h", "max_waiting": 500, "weight": 2},
    "enterprise": {"count": 10, "rate": "5000/h", "max_waiting": 10_000, "weight": 4},
}
