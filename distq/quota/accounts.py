"""An account is anything that has limits. The ledger counts what workloads hold of each."""

from __future__ import annotations

from typing import Literal, NamedTuple

from distq.model.quantity import Amounts
from distq.model.resource import Cluster, Resource
from distq.model.throttle import Throttle

AccountType = Literal["throttle", "cluster"]
"""``store/lua/lib/account_types.lua`` says how the commit treats each."""


class Account(NamedTuple):
    type: AccountType
    schedule: list[tuple[int, Amounts]]
    """Its limits through time, as (from when, limits) in order."""


def has_account(kind: type[Resource]) -> bool:
    return issubclass(kind, Throttle | Cluster)


def account_of(resource: Resource | None) -> Account | None:
    """The account that an object defines. Its name is the object's key."""
    match resource:
        case Throttle():
            return Account("throttle", resource.schedule())
        case Cluster():
            return Account("cluster", [(0, resource.capacity())])
    return None
