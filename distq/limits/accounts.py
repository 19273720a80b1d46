"""An account is anything that has limits. The ledger counts what workloads hold of each.

An object's account is named by its key. A throttle with ``per`` has one for each value of that
label instead, named "<its key>/<the value, percent-encoded>". They all have its limits. A
throttle with ``shares`` has such an account for each share beside its own, and "<its key>/*" for
all other work.
"""

from __future__ import annotations

from collections.abc import Container
from typing import Literal, NamedTuple
from urllib.parse import quote, unquote

from distq.limits.cohort import Quota
from distq.model.resource import Cluster, Resource
from distq.model.schedule import Schedule, Step
from distq.model.share import ClusterQueue
from distq.model.throttle import ClusterThrottle, Throttle

AccountType = Literal["throttle", "cluster", "share"]
"""``limits/lua/lib/account_types.lua`` says how the commit treats each."""

_SLASHES_IN_KEY = {Throttle.kind: 2, ClusterThrottle.kind: 1}


class Account(NamedTuple):
    type: AccountType
    schedule: Schedule
    queue: ClusterQueue | None = None
    """For a share, whose room also depends on its cohort."""
    shares: dict[str, float] = {}
    """For a throttle: the fraction of its rates that each value of a label is guaranteed."""
    options: dict[str, object] = {}
    """For a throttle: what else scripts need to know of it."""


def has_account(kind: type[Resource]) -> bool:
    return issubclass(kind, Throttle | Cluster | ClusterQueue)


def account_of(resource: Resource | None, now: int) -> Account | None:
    match resource:
        case Throttle():
            own = resource.options
            options: dict[str, object] = {
                "per": own.per and quote(own.per, safe=""),
                "ordered": own.ordered,
            }
            options |= {"max_waiting": own.max_waiting, "is_pause": own.paused_since is not None}
            given = {name: value for name, value in options.items() if value}
            return Account("throttle", resource.schedule(now), None, own.shares, given)
        case Cluster():
            return Account("cluster", Schedule([Step(0, resource.capacity())]))
        case ClusterQueue():
            return Account("share", Schedule([Step(0, Quota.of(resource.spec).most)]), resource)
    return None


def value_account(throttle: str, value: str) -> str:
    return f"{throttle}/{quote(value, safe='')}"


def share_account(throttle: str, shares: Container[str], value: str | None) -> str:
    return (
        value_account(throttle, value) if value is not None and value in shares else f"{throttle}/*"
    )


def owner_of(account: str) -> str:
    """The key of the object that gives an account its limits."""
    is_own = account.count("/") <= _SLASHES_IN_KEY.get(account.partition("/")[0], 1)
    return account if is_own else account.rpartition("/")[0]


def value_of(account: str) -> str | None:
    """The label's value, if the account belongs to one value of a throttle's label."""
    return None if owner_of(account) == account else unquote(account.rpartition("/")[2])


def in_words(account: str) -> str:
    """Such as "Throttle/default/each for acme"."""
    value = value_of(account) if "Throttle/" in account else None
    return account if value is None else f"{owner_of(account)} for {value}"


def is_per_value(account: object) -> bool:
    """Whether this is the account of one value of a throttle's label, such as one customer's."""
    return isinstance(account, str) and owner_of(account) != account
