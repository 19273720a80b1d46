"""Manifests from a line of Python, for ``apply``."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal
from urllib.parse import quote

import msgspec

from distq.errors import InputError
from distq.manifests.normalize import normalize
from distq.manifests.parsing import parse_document
from distq.model.labels import Labels, LabelValue, as_text
from distq.model.quantity import Amounts, amounts_of, format_amount, parse_quantity
from distq.model.rate import rates_text, starts_text
from distq.model.selector import Selector
from distq.model.share import DEFAULT_FLAVOR, UNLISTED_ANNOTATION, ClusterQueue
from distq.model.throttle import LABEL_SYNTAX, Throttle

Selecting = Labels | str | None
"""Labels that must all match, or a selector as kubectl takes it: "region in (eu, uk), !spot".
In that, a key or a value may be in double quotes, as in JSON.
"""

_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_BARE = r"""[^\s,=!()<>"'][^\s,=!()<>"]*+"""
_KEY = rf"(?:{_QUOTED}|{_BARE})"
_VALUE = rf"(?:{_QUOTED}|{_BARE}(?: ++{_BARE})*+)?"
_LISTED = re.compile(rf"\s*+({_VALUE})\s*+,")
_REQUIREMENT = re.compile(
    rf"\s*(?:!\s*(?P<absent>{_KEY})|(?P<key>{_KEY})(?:\s*(?P<sign>==?|!=)\s*+(?P<value>{_VALUE})"
    rf"|\s+(?P<set>in|notin)\s*\((?P<values>\s*+{_VALUE}\s*+(?:,\s*+{_VALUE}\s*+)*+)\))?)"
    r"\s*(?:,(?!\s*\Z)|\Z)"
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn"}


def pool(
    name: str,
    *,
    labels: Labels | None = None,
    capacity: Mapping[str, str | float] | None = None,
    slots: int | None = None,
    queue: str | None = None,
    taints: Sequence[Mapping[str, str] | str] = (),
    devices: Mapping[str, Sequence[str | int]] | None = None,
    without: Sequence[str] = (),
) -> dict[str, Any]:
    """A Pool: the RQ workers on one queue. A taint may be just its key.

    ``devices`` names each unit of a resource, for ``distq.assigned``. A pool that has no
    ``capacity`` takes any amount of any resource, apart from those in ``without``.
    """
    if isinstance(taints, str | Mapping):
        raise InputError("pool: taints must be a list")
    encoded = [
        {"effect": "NoSchedule", **({"key": t} if isinstance(t, str) else t)} for t in taints
    ]
    spec: dict[str, Any] = {"queue": queue, "capacity": capacity, "slots": slots, "taints": encoded}
    spec |= {"devices": devices or None, "without": without or None}
    return _checked("distq/v1", "Pool", {"name": name, "labels": as_text(labels) or None}, spec)


def throttle(
    name: str,
    *,
    selector: Selecting = None,
    requests: Mapping[str, str | float] | None = None,
    count: int | None = None,
    namespace: str | None = "default",
    throttler_name: str = "kube-throttler",
    per: str | None = None,
    rate: str | Sequence[str] | None = None,
    rates: Mapping[str, str | Sequence[str]] | None = None,
    windows: Sequence[Mapping[str, Any]] = (),
    share_by: str | None = None,
    shares: Mapping[LabelValue, float] | None = None,
    max_waiting: int | None = None,
    ordered: bool = False,
    on_failure: Literal["continue", "hold"] = "continue",
) -> dict[str, Any]:
    """A Throttle: the work with these labels may hold ``requests`` in all, and number ``count``.

    With ``namespace=None`` it is a ClusterThrottle, and spans all namespaces. With ``per``, each
    value of that label has these limits to itself. ``rate``, such as "100/m", limits starts.
    ``rates``, such as {"tokens": "200000/m"}, limits what those starts request. Either may give a
    list. ``shares`` guarantees a fraction of the rates to each value of the label ``share_by``.
    Each of ``windows`` replaces some limits at times: it is a dict of "days", "from", "to" and
    "timeZone", and of "requests", "count", "rate" or "rates".

    With ``max_waiting``, one more task than that raises BacklogFull. With ``ordered``, its tasks
    run one at a time in order of arrival, and ``on_failure`` says whether they go on after one that
    has failed for good.
    """
    if not isinstance(ordered, bool) or (on_failure != "continue" and not ordered):
        raise InputError("throttle: ordered is True or False, and on_failure goes with True")
    count = 1 if ordered and count is None else count
    counts = None if count is None else {"pod": count}
    pods = encode_selector(selector)
    spec = {
        "throttlerName": throttler_name,
        "selector": {"selectorTerms": [{"podSelector": pods}]},
        "threshold": {"resourceRequests": requests, "resourceCounts": counts},
    }
    kind = "ClusterThrottle" if namespace is None else "Throttle"
    options = {"distq/per": per, "distq/rate": starts_text(rate), "distq/share-by": share_by}
    options["distq/max-waiting"] = None if max_waiting is None else str(max_waiting)
    options["distq/ordered"] = on_failure if ordered else None
    try:
        options["distq/rates"] = rates_text(rates) if rates else None
        options["distq/shares"] = msgspec.json.encode(shares).decode() if shares else None
        if windows:
            options["distq/windows"] = json.dumps(normalize({"windows": windows})["windows"])
    except (TypeError, ValueError) as error:
        raise InputError(f"throttle: {error}") from None
    options[LABEL_SYNTAX] = "any" if msgspec.convert(pods, Selector).problem() else None
    annotations = {name: value for name, value in options.items() if value is not None}
    metadata = {"name": name, "namespace": namespace, "annotations": annotations or None}
    return _checked(f"{Throttle.group}/v1alpha1", kind, metadata, spec)


def tenant(
    label: str,
    value: LabelValue,
    *,
    count: int | None = None,
    requests: Mapping[str, str | float] | None = None,
    rate: str | Sequence[str] | None = None,
    rates: Mapping[str, str | Sequence[str]] | None = None,
    max_waiting: int | None = None,
    weight: int = 1,
    throttle: str | None = None,
) -> dict[str, Any]:
    """A Tenant: the limits of the work whose ``label`` has this ``value``, such as one customer's.

    They replace those that they name, in each throttle with ``per=label`` or only in the one called
    ``throttle``. Where tenants take turns, it has ``weight`` turns for another's one.
    """
    try:
        ((key, name),) = (
            (quote(k, safe=""), quote(v, safe="")) for k, v in as_text({label: value}).items()
        )
    except (TypeError, UnicodeError) as error:
        raise InputError(f"tenant: its label and its value must be text: {error}") from None
    spec = {"count": count, "requests": requests, "rate": rate, "rates": rates}
    spec |= {"maxWaiting": max_waiting, "weight": weight, "throttle": throttle}
    return _checked("distq/v1", "Tenant", {"name": name, "namespace": key}, spec)


def share(
    name: str,
    *,
    guaranteed: Mapping[str, str | float] | None = None,
    flavors: Mapping[str, Mapping[str, str | float]] | None = None,
    limit: Mapping[str, str | float] | None = None,
    cohort: str | None = "default",
    weight: float = 1,
    reclaim: bool = True,
    namespace: str = "default",
) -> dict[str, Any]:
    """One team's part of a cohort: a ClusterQueue and a LocalQueue, as one item for ``apply``.

    Its work may hold ``guaranteed``, and borrow what the others leave idle, up to ``limit`` in all.
    With ``reclaim``, it takes back what it has lent by preemption. A resource that no share in the
    cohort names has no limit. ``flavors`` has what it is guaranteed of each ``distq.flavor``, in
    the order in which they are tried.
    """
    if guaranteed is None and not flavors:
        raise InputError("share: give it guaranteed, or flavors")
    own, most = _amounts("guaranteed", guaranteed or {}), _amounts("limit", limit or {})
    flavored = [_flavored_group(flavors, own | most)] if flavors else []
    quotas = []
    for resource in own | most:
        nominal = own.get(resource, 0)
        if (more := most.get(resource, nominal) - nominal) < 0:
            raise InputError(f"share: the limit of {resource} is less than is guaranteed")
        if resource not in own and not cohort:
            raise InputError(f"share: with no cohort, it has nobody to borrow {resource} from")
        borrows = format_amount(resource, more) if resource in most and cohort else None
        nominal_quota = format_amount(resource, nominal)
        quotas.append({"name": resource, "nominalQuota": nominal_quota, "borrowingLimit": borrows})
    default = {"name": DEFAULT_FLAVOR, "resources": quotas}
    # The default flavor comes first, since what the share does not list is borrowed in its first.
    groups = [{"coveredResources": [*own | most], "flavors": [default]}, *flavored]
    spec = {
        "cohortName": cohort or None,
        "namespaceSelector": {},
        "resourceGroups": groups if quotas or flavored else [],
        "preemption": {"reclaimWithinCohort": "Any" if reclaim else "Never"},
        "fairSharing": {"weight": str(weight)},
    }
    version, annotations = f"{ClusterQueue.group}/v1beta2", {UNLISTED_ANNOTATION: "allow"}
    local = {"name": name, "namespace": namespace}
    items = [
        _checked(version, "ResourceFlavor", {"name": DEFAULT_FLAVOR}, {}),
        _checked(version, "ClusterQueue", {"name": name, "annotations": annotations}, spec),
        _checked(version, "LocalQueue", local, {"clusterQueue": name}),
    ]
    return {"apiVersion": "v1", "kind": "List", "items": items}


def flavor(name: str, *, pools: Labels) -> dict[str, Any]:
    """A ResourceFlavor: the kind of a share's resources that is on the pools with these labels."""
    return _checked(
        f"{ClusterQueue.group}/v1beta2", "ResourceFlavor", {"name": name}, {"nodeLabels": pools}
    )


def _flavored_group(
    flavors: Mapping[str, Mapping[str, str | float]], plain: Amounts
) -> dict[str, Any]:
    each = {name: _amounts(f"flavors: {name}", amounts) for name, amounts in flavors.items()}
    covered = list(dict.fromkeys(resource for amounts in each.values() for resource in amounts))
    if twice := [resource for resource in covered if resource in plain]:
        raise InputError(f"share: {twice[0]} has flavors, so it cannot be in guaranteed or limit")

    def quotas(amounts: Amounts) -> list[dict[str, str]]:
        return [{"name": r, "nominalQuota": format_amount(r, amounts.get(r, 0))} for r in covered]

    listed = [{"name": name, "resources": quotas(amounts)} for name, amounts in each.items()]
    return {"coveredResources": covered, "flavors": listed}


def _amounts(what: str, quantities: Mapping[str, str | float]) -> Amounts:
    if not isinstance(quantities, Mapping) or not all(isinstance(n, str) for n in quantities):
        raise InputError(f'share: {what} must be a dict, such as {{"nvidia.com/gpu": 4}}')
    try:
        return amounts_of({name: parse_quantity(value) for name, value in quantities.items()})
    except ValueError as error:
        raise InputError(f"share: {what}: {error}") from None


def as_selector(selecting: Selecting) -> Selector:
    return msgspec.convert(encode_selector(selecting), Selector)


def encode_selector(selecting: Selecting) -> dict[str, Any]:
    if not selecting:
        return {}
    try:
        if isinstance(selecting, str):
            return {"matchExpressions": list(_requirements(selecting.strip()))}
        return {"matchLabels": as_text(selecting)}
    except ValueError as error:
        raise InputError(f"{selecting!r} is not a selector: {error}") from None


def _requirements(text: str) -> Iterator[dict[str, Any]]:
    position = 0
    while position < len(text):
        if (match := _REQUIREMENT.match(text, position)) is None:
            raise ValueError("""expected one such as 'region in (eu, uk), !spot, firm="A, Inc."'""")
        position, key = match.end(), _unquoted(match["absent"] or match["key"])
        if not (sign := match["sign"] or match["set"]):
            yield {"key": key, "operator": "DoesNotExist" if match["absent"] else "Exists"}
            continue
        values = _LISTED.findall(f"{match['values'] or match['value'] or ''},")
        if _OPERATORS[sign] == "NotIn" and any(" " in v and v[0] != '"' for v in values):
            # If a comma is missing, it would select the very work that was to be left out.
            raise ValueError(f"after {sign}, put a value with spaces in double quotes")
        yield {"key": key, "operator": _OPERATORS[sign], "values": list(map(_unquoted, values))}


def _unquoted(word: str) -> str:
    return str(json.loads(word, strict=False)) if word.startswith('"') else word


def _checked(
    version: str, kind: str, metadata: dict[str, Any], spec: dict[str, Any]
) -> dict[str, Any]:
    body = {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}
    return next(parse_document(body, kind.lower(), "its arguments")).body
