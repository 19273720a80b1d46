"""The run's throttles and shares, and workloads that come under them."""

from __future__ import annotations

import random
from dataclasses import dataclass, field
from typing import Any

import distq
from chaos_run.limits import GPU, LIMITS, RATES

Manifest = dict[str, Any]

SHARE_LABEL = "kueue.x-k8s.io/queue-name"


def throttles() -> list[Manifest]:
    teams = [
        distq.throttle(team, selector={"team": team}, requests={"cpu": LIMITS[f"team {team}"]})
        for team in "ab"
    ]
    both = distq.throttle(
        "teams", selector="team", requests={"cpu": LIMITS["teams"]}, namespace=None
    )
    rates = [
        distq.throttle(_label(name), selector={"rate": _label(name)}, rate=f"{count}/{seconds}s")
        for name, (count, seconds) in RATES.items()
    ]
    return [*teams, both, distq.throttle("each", per="customer", count=LIMITS["customer"]), *rates]


def shares() -> list[Manifest]:
    owned = LIMITS["share owner"]
    return [
        distq.share("owner", guaranteed={GPU: owned}, limit={GPU: owned}),
        distq.share("borrower", guaranteed={GPU: LIMITS["cohort"] - owned}),
        distq.throttle("never", selector={"blocked": "true"}, requests={GPU: 0}),
    ]


@dataclass(frozen=True)
class Demand:
    """What a workload asks distq for, and what the checker will count it as."""

    labels: dict[str, str]
    requests: dict[str, int]
    uses: dict[str, int] = field(default_factory=dict)
    rate: str | None = None
    is_blocked: bool = False
    """A throttle never lets it start, so nothing may be preempted for it."""
    seconds: float = 0.05

    def facts(self) -> dict[str, Any]:
        return {"uses": self.uses, "rate": self.rate, "is_blocked": self.is_blocked}


def of_a_team(chance: random.Random, cpu: int) -> Demand:
    team = chance.choice("ab")
    return Demand({"team": team}, {"cpu": cpu}, {f"team {team}": cpu, "teams": cpu})


def of_a_customer(chance: random.Random) -> Demand:
    customer = chance.choice(["acme", "globex", "initech"])
    return Demand({"customer": customer}, {"cpu": 1}, {f"customer={customer}": 1}, seconds=0.1)


def under_a_rate(name: str) -> Demand:
    return Demand({"rate": _label(name)}, {"cpu": 1}, rate=name)


def of_a_share(chance: random.Random, share: str) -> Demand:
    gpus, is_blocked = chance.randint(1, 2), share == "owner" and chance.random() < 0.3
    labels = {SHARE_LABEL: share} | ({"blocked": "true"} if is_blocked else {})
    uses = {"cohort": gpus, f"share {share}": gpus}
    seconds = chance.uniform(0.3, 0.9) if share == "borrower" else 0.1
    return Demand(labels, {GPU: gpus}, uses, is_blocked=is_blocked, seconds=seconds)


def _label(name: str) -> str:
    return name.replace(" ", "-")
