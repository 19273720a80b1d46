"""Callers that are stepped by hand, on a manual clock."""

from itertools import count

from distq.model.quantity import parse_cost
from distq.permits.requests import BackOff, Collect, GiveUp, Release, Settle, Take

_numbers = count()


class Process:
    """It sends what a caller's own code would, and only when a test tells it to."""

    def __init__(self, scheduler, name="process"):
        self.space, self.name, self.grants = scheduler.space, name, {}

    def take(self, name=None, *, labels=None, wait=True, lease=30, priority=0, **requests):
        spec = {"labels": labels, "priority": priority}
        spec["requests"] = {resource: str(n) for resource, n in parse_cost(requests).items()}
        spec = {field: value for field, value in spec.items() if value}
        names = self.space.client.hget(self.space.key("meta"), "names") or b""
        key = f"Permit/default/{name or next(_numbers)}"
        reply = self._send(Take(key, spec, self.name, 1000 * lease, names.decode(), wait))
        self._note([reply["grant"]] if "grant" in reply else [])
        return reply

    def has_room(self, **options):
        """It takes that room."""
        return "grant" in self.take(wait=False, **options)

    def collect(self, *renewed):
        """Returns the names of the permits that have started."""
        self.reply = self._send(Collect(self.name, renewed=list(map(key_of, renewed))))
        return self._note(self.reply.get("grants", ()))

    def release(self, name):
        self._send(Release(key_of(name)))

    def give_up(self, name):
        return self._send(GiveUp(key_of(name)))

    def settle(self, name, **cost):
        grant = self.grants[name]
        estimate = {resource: int(n) for resource, n in grant.get("requests", {}).items()}
        self._send(Settle(grant["accounts"], grant["at"], estimate, parse_cost(cost), grant["key"]))

    def back_off(self, name, seconds, throttle=None):
        request = BackOff(self.grants[name]["accounts"], round(1000 * seconds), throttle)
        return self._send(request)["has_closed"]

    def _note(self, grants):
        named = {grant["key"].rpartition("/")[2]: grant for grant in grants}
        self.grants |= named
        return list(named)

    def _send(self, request):
        return self.space.send(request).data


def key_of(name):
    return f"Permit/default/{name}"


def passing(clock, seconds, *processes):
    """Let time pass while these keep their heartbeats. Returns when each permit started."""
    started, passed = {}, 0
    while True:
        for process in processes:
            started |= dict.fromkeys(process.collect(), passed / 1000)
        if (left := round(1000 * seconds) - passed) <= 0:
            return started
        step = max(min(left, *(p.reply.get("sleep", 1000) for p in processes)), 1)
        clock.advance(step / 1000)
        passed += step


def leftovers(client):
    """What is stored of any permit, apart from logs and the last replies."""
    names = {key.decode().partition("}:")[2] for key in client.scan_iter()}
    kinds = "tasks admitted leases claims usage caller_permits devices task_lines wait_"
    return {name for name in names if name.startswith(tuple(kinds.split()))}
