"""Why a script has not stored a task, as an error."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from distq.errors import BacklogFull, InputError
from distq.limits.accounts import in_words

_REFUSALS = {
    "unthrottled": "no throttle selects {key}, and this partition requires one",
    "too_large": "{key} can never fit: it asks for more than a rate allows in a whole interval",
}


def raise_if_refused(reply: Mapping[str, Any], key: str) -> None:
    if "refused" in reply:
        raise InputError(_REFUSALS[reply["refused"]].format(key=key))
    if full := reply.get("full"):
        account, most = in_words(full["account"]), full["max_waiting"]
        raise BacklogFull(f"{account} lets {most:,} wait, and this would be more")
