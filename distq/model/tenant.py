"""One tenant's own limits and weight."""

from __future__ import annotations

from functools import cached_property
from typing import Annotated, Any, ClassVar
from urllib.parse import quote, unquote

from msgspec import Meta

from distq.model.quantity import PODS, UNIT, Amounts, Quantity, amounts_of
from distq.model.rate import Rate, parse_rates, parse_starts, rates_text, starts_text
from distq.model.resource import Count, Policy, Shape
from distq.model.schedule import Schedule, Step, laid_over


class TenantSpec(Shape, frozen=True, forbid_unknown_fields=True):
    count: Count | None = None
    requests: dict[str, Quantity] = {}
    rate: str | tuple[str, ...] = ()
    rates: dict[str, str | tuple[str, ...]] = {}
    max_waiting: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None
    weight: Annotated[int, Meta(ge=1, le=1000)] = 1
    throttle: str = ""
    """The name of the only throttle in which it has these limits."""

    def __post_init__(self) -> None:
        if PODS in self.requests:
            raise ValueError(f"requests: {PODS!r} is not a resource: give a count")
        self.step()

    def step(self) -> Step:
        count: Amounts = {} if self.count is None else {PODS: self.count * UNIT}
        rates: tuple[Rate, ...] = parse_starts(str(starts_text(self.rate))) if self.rate else ()
        rates += parse_rates(rates_text(self.rates)) if self.rates else ()
        return Step(0, amounts_of(self.requests) | count, rates)


class Tenant(Policy, frozen=True, dict=True, gc=True):
    """Its namespace is a label's key, and its name is that label's value, both percent-encoded."""

    group: ClassVar[str] = "distq"
    kind: ClassVar[str] = "Tenant"
    namespaced: ClassVar[bool] = True

    spec: TenantSpec = TenantSpec()

    @property
    def label(self) -> str:
        return unquote(self.namespace)

    @property
    def value(self) -> str:
        return unquote(self.name)

    @cached_property
    def step(self) -> Step:
        return self.spec.step()

    @property
    def has_limits(self) -> bool:
        return bool(self.step.limits or self.step.rates or self.spec.max_waiting)

    @property
    def problem(self) -> str | None:
        if self.namespace == "default":
            return "metadata.namespace: give the label's key here, such as customer"
        for field, text in (("namespace", self.namespace), ("name", self.name)):
            if (encoded := quote(unquote(text), safe="")) != text:
                return f"metadata.{field}: write it percent-encoded, as {encoded}"
        return None

    def applies_to(self, throttle_key: str) -> bool:
        return self.spec.throttle in ("", throttle_key.rpartition("/")[2])

    def over(self, schedule: Schedule) -> Schedule:
        """Return a throttle's schedule, with these limits in the place of its own at all times."""
        steps = [laid_over(step.start, [self.step, step]) for step in schedule.steps]
        meters = {*schedule.meters, *(rate[:2] for rate in self.step.rates)}
        return Schedule(steps, schedule.span, tuple(sorted(meters)))

    def override(self) -> dict[str, Any]:
        """As ``limits/lua/lib/tenants.lua`` has it."""
        spec, limits = self.spec, {name: str(n) for name, n in self.step.limits.items()}
        own = {"limits": limits, "rates": self.step.rates, "weight": spec.weight}
        more = {"max_waiting": spec.max_waiting, "throttle": spec.throttle}
        return own | {name: value for name, value in more.items() if value}


def tenant_key(label: str, value: str) -> str:
    return f"{Tenant.kind}/{quote(label, safe='')}/{quote(value, safe='')}"
