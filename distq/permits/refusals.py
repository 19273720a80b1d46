"""Why a permit was not given, in words."""

from __future__ import annotations

import math
from typing import Any

from distq.errors import BacklogFull, DistqError, InputError, NeverFits, Throttled
from distq.limits.accounts import in_words
from distq.model.quantity import PODS

_OBSTACLES = {
    "full": "{account} has no room for it ({resource})",
    "rate": "the rate of {account} has no room for it",
    "backing-off": "{account} is backing off",
    "resuming": "{account} is resuming at an even pace after a back-off",
    "borrowing": "{account} has used its share of the rate, and has nothing to borrow yet",
    "paused": "such work is paused",
    "behind": "others are ahead of it",
    "share": "its share has not admitted it",
}
_REFUSALS = {
    "too_large": "it can never fit: it asks for more {resource} than {account} allows",
    "pool_too_small": "it can never fit: it asks for more than its pool has",
    "no_pool": "there is no such pool",
    "several_pools": "several pools have the devices that it asks for: name one with pool=",
    "no_share": "there is no such share in its namespace",
    "unthrottled": "no throttle selects it, and this partition requires one",
    "malformed": "a throttle that may select it is malformed: see `distq status`",
    "deadlock": (
        "the job that takes it holds room in {account} too, and cannot lend what it asks for, so "
        "it could wait for ever: give the job those requests, or the permit other labels"
    ),
    "backlog_full": "as many wait for {account} as its max_waiting allows",
    "deleted": "it was deleted while it waited",
}


def throttled(obstacle: dict[str, Any]) -> Throttled:
    wait = obstacle.get("retry_in")
    seconds = None if wait is None else max(math.ceil(wait / 1000), 1)
    text = _in_words(_OBSTACLES[obstacle["why"]], obstacle)
    return Throttled(
        f"no permit: {text}" + (f"; try again in {seconds} s" if seconds else ""), seconds
    )


def refused(reply: dict[str, Any]) -> DistqError:
    why = reply["refused"]
    kinds = {"too_large": NeverFits, "pool_too_small": NeverFits, "deleted": Throttled}
    kinds["backlog_full"] = BacklogFull
    return kinds.get(why, InputError)(f"no permit: {_in_words(_REFUSALS[why], reply)}")


def _in_words(template: str, fields: dict[str, Any]) -> str:
    account, resource = fields.get("account", ""), fields.get("resource", "")
    return template.format(
        account=in_words(account), resource="count" if resource == PODS else resource
    )
