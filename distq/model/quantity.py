"""Kubernetes quantities, and exact amounts of resources."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import lru_cache

from distq.errors import InputError

Amounts = dict[str, int]
"""Thousandths of each resource. ``pods`` counts replicas, in thousandths too."""

Charges = dict[str, Amounts]
"""Amounts by account. A throttle's or a cluster's account is named by its key."""

PODS = "pods"
UNIT = 1000

_SYNTAX = re.compile(
    r"([+-]?)(?=\.?\d)(\d*)(?:\.(\d*))?(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE]))?", re.ASCII
)
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {suffix: 10**power for suffix, power in _POWERS_OF_TEN.items() if power > 0}
_RESOURCE_NAME = re.compile(r"[A-Za-z0-9]([-A-Za-z0-9_./]*[A-Za-z0-9])?")
_LONGEST = 64


class Quantity:
    """A number such as ``500m`` or ``4Gi``."""

    __slots__ = ("approximate", "millis", "nanos", "text")

    def __init__(self, nanos: int, approximate: float, text: str) -> None:
        self.text = text
        self.nanos = nanos
        self.millis = _divide_outward(nanos, 10**6)
        # What Go's AsApproximateFloat64 gives. Scores depend on its very rounding errors.
        self.approximate = approximate

    @property
    def units(self) -> int:
        return _divide_outward(self.nanos, 10**9)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Quantity) and self.nanos == other.nanos

    def __hash__(self) -> int:
        return hash(self.nanos)

    def __repr__(self) -> str:
        return f"{self.nanos}n"


def _divide_outward(value: int, divisor: int) -> int:
    return -(-value // divisor) if value > 0 else value // divisor


def parse_quantity(value: object) -> Quantity:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError(f"{value!r} is not a quantity, such as 500m or 4Gi")
    return _parse(str(value).strip())


@lru_cache(maxsize=4096)
def _parse(text: str) -> Quantity:
    match = _SYNTAX.fullmatch(text) if len(text) <= _LONGEST else None
    if match is None:
        raise ValueError(f"{text!r} is not a quantity, such as 500m or 4Gi")
    sign, whole, fraction, exponent, suffix = match.groups("")
    digits = int(sign + whole + fraction) * _BINARY.get(suffix, 1)
    power = int(exponent or _POWERS_OF_TEN.get(suffix, 0)) - len(fraction)
    nanos = (
        digits * 10 ** (power + 9) if power >= -9 else _divide_outward(digits, 10 ** (-9 - power))
    )
    if fraction and suffix in _BINARY:
        digits, power = nanos, -9
    return Quantity(nanos, float(digits) * float(f"1e{power}"), text)


def canonical(quantity: Quantity) -> str:
    """As Kubernetes writes it back: whole digits, and the kind of suffix that it came with."""
    digits, power = quantity.nanos, -9
    if quantity.text.endswith("i") and digits % 10**9 == 0 and abs(digits) >= 1024 * 10**9:
        units = digits // 10**9
        fitting = [f"{units // size}{name}" for name, size in _BINARY.items() if units % size == 0]
        return fitting[-1] if fitting else str(units)
    while digits and digits % 1000 == 0 and power < 18:
        digits, power = digits // 1000, power + 3
    if not digits or not power:
        return str(digits)
    if re.search(r"[eE][-+\d]", quantity.text):
        return f"{digits}e{power}"
    return f"{digits}{next(name for name, p in _POWERS_OF_TEN.items() if p == power)}"


def amounts_of(quantities: Mapping[str, Quantity]) -> Amounts:
    """Amounts that are asked for or allowed: none negative, each under a plausible name."""
    for name, quantity in quantities.items():
        if not _RESOURCE_NAME.fullmatch(name):
            raise ValueError(f"{name!r} is not a resource name")
        if quantity.nanos < 0:
            raise ValueError(f"the amount of {name} cannot be negative")
    return {name: quantity.millis for name, quantity in quantities.items()}


def limits_of(quantities: Mapping[str, Quantity]) -> Amounts:
    """Amounts that a cluster reports, which are taken as they come."""
    return {name: max(quantity.millis, 0) for name, quantity in quantities.items()}


def parse_amounts(text: str) -> Amounts:
    """Read ``cpu=2,memory=4Gi``."""
    if not text:
        return {}
    quantities = {}
    for part in filter(str.strip, text.split(",")):
        name, equals, value = part.partition("=")
        if not equals:
            raise ValueError(f"{part.strip()!r} is not of the form resource=quantity")
        quantities[name.strip()] = parse_quantity(value)
    return amounts_of(quantities)


def parse_cost(quantities: object) -> Amounts:
    """Read what running code asks for or has spent, such as ``{"tokens": 1234}``."""
    if not (isinstance(quantities, Mapping) and all(isinstance(name, str) for name in quantities)):
        raise InputError(f'expected a dict such as {{"tokens": 1234}}, not {quantities!r:.60}')
    try:
        amounts = amounts_of({name: parse_quantity(value) for name, value in quantities.items()})
    except ValueError as error:
        raise InputError(str(error)) from None
    if PODS in amounts:
        raise InputError(f"{PODS!r} is not a resource: each job or permit counts as one")
    return amounts


def format_amount(resource: str, millis: int) -> str:
    if millis % UNIT:
        return f"{millis}m"
    units = millis // UNIT
    spellings = [str(units)]
    if units and any(word in resource for word in ("memory", "storage", "hugepages")):
        sizes = (_BINARY | _DECIMAL).items()
        spellings = [f"{units // size}{suffix}" for suffix, size in sizes if units % size == 0]
    return min(spellings, key=lambda text: len(text.rstrip("kKMGTPEi")), default=str(units))


def format_amounts(amounts: Amounts) -> dict[str, str]:
    names = sorted(amounts, key=lambda name: (name != PODS, name))
    return {name: format_amount(name, amounts[name]) for name in names}


def add_amounts(total: Amounts, amounts: Amounts, sign: int = 1) -> None:
    """Add in place, leaving out what comes to zero."""
    for name, amount in amounts.items():
        if result := total.get(name, 0) + sign * amount:
            total[name] = result
        else:
            total.pop(name, None)


def add_charges(total: Charges, charges: Charges, sign: int = 1) -> None:
    for account, amounts in charges.items():
        add_amounts(sums := total.setdefault(account, {}), amounts, sign)
        if not sums:
            del total[account]


def excess(amounts: Amounts, base: Amounts) -> Amounts:
    """The part of ``amounts`` that is beyond ``base``."""
    return {name: more for name, n in amounts.items() if (more := n - base.get(name, 0)) > 0}


def growth(charges: Charges, held: Charges) -> Charges:
    """Shares what it can with ``charges``, whose amounts are all above zero."""
    if not held:
        return dict(charges)
    return {a: more for a, amounts in charges.items() if (more := excess(amounts, held.get(a, {})))}
