"""One key's sync, and the conditional writes that it is made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from distq.bridges.kubernetes.bridge import outbox_of
from distq.bridges.kubernetes.intake import Endpoint, path_of
from distq.bridges.kubernetes.protocol import ApiError, Object, Server
from distq.bridges.kubernetes.requests import RequeueAfter
from distq.errors import LeaseLost
from distq.model.decision import Decision
from distq.model.times import format_time
from distq.queue.item import Item
from distq.redis.keyspace import Keyspace
from distq.redis.request import chunks

Write = Callable[[], object]


@dataclass(slots=True)
class SyncContext:
    api: Server
    space: Keyspace
    item: Item
    version: str
    now: int
    body: Object
    """The object as the watch last saw it, and likewise its ``observed`` decisions."""
    observed: list[Object]

    @property
    def key(self) -> str:
        return self.item.key

    def create(self, body: Object) -> Object:
        endpoint = Endpoint(body["apiVersion"], body["kind"])
        return self._send("POST", endpoint.path(body["metadata"].get("namespace", "")), body)

    def patch(self, body: Object, changes: Object) -> Object:
        metadata = changes.get("metadata", {}) | _identity(body)
        return self._send("PATCH", path_of(body), changes | {"metadata": metadata})

    def set_status(self, body: Object, status: Object) -> Object:
        if status == body.get("status", {}):
            return body
        return self._send("PUT", f"{path_of(body)}/status", body | {"status": status})

    def delete(self, body: Object) -> None:
        try:
            self._send("DELETE", path_of(body), {"preconditions": _identity(body)})
        except ApiError as error:
            if error.status != 404:
                raise

    def evict(self, namespace: str, name: str, uid: str, *, dry_run: bool) -> None:
        options: Object = {"preconditions": {"uid": uid}} | ({"dryRun": ["All"]} if dry_run else {})
        metadata = {"name": name, "namespace": namespace}
        body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata}
        path = f"{Endpoint('v1', 'Pod').path(namespace, name)}/eviction"
        self._send("POST", path, body | {"deleteOptions": options})

    def requeue_after(self, keys: Sequence[str], delay_ms: int) -> None:
        for chunk in chunks(keys):
            outbox_of(self.space).send(RequeueAfter(chunk, delay_ms))

    def with_conditions(self, status: Object, *conditions: Object) -> Object:
        """A condition's time moves only when its status does."""
        listed = {condition["type"]: condition for condition in status.get("conditions", ())}
        for condition in conditions:
            old = listed.get(condition["type"], {})
            same = old.get("status") == condition["status"] and old.get("lastTransitionTime")
            listed[condition["type"]] = condition | {
                "lastTransitionTime": same or format_time(self.now)
            }
        return status | {"conditions": list(listed.values())}

    def _send(self, method: str, path: str, body: Object) -> Object:
        if self.item.lost:
            raise LeaseLost(self.key)
        return self.api.request(method, path, body)


def condition(kind: str, holds: bool, reason: str, message: str) -> Object:
    return {"type": kind, "status": str(holds), "reason": reason, "message": message}


def reason_and_message(state: Decision) -> tuple[str, str]:
    """Without a throttle's figures, which change too often to be worth a write."""
    if state.state == "throttled":
        return "Throttled", "it waits for quota: see `distq explain`"
    return state.reason or "Scheduled", state.message


def _identity(body: Object) -> Object:
    return {field: body["metadata"][field] for field in ("uid", "resourceVersion")}
