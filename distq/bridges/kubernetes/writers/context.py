"""One key's sync, and the conditional writes that it is made of."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from distq.bridges.kubernetes.bridge import outbox_of
from distq.bridges.kubernetes.intake import Endpoint, Options, path_of
from distq.bridges.kubernetes.protocol import ApiError, Body, Object, Server
from distq.bridges.kubernetes.requests import RequeueAfter, Revoke
from distq.errors import LeaseLost
from distq.model.decision import Decision
from distq.model.quantity import Charges
from distq.model.times import format_time
from distq.queue.item import Item
from distq.redis.keyspace import Keyspace
from distq.redis.request import Blob, chunks
from distq.store.codec import encode_charges, pack_decision
from distq.store.partition import new_nonce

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
    epoch: str = ""
    options: Options = field(default_factory=Options)
    record: Callable[[Object], object] = lambda event: None

    @property
    def key(self) -> str:
        return self.item.key

    def create(self, body: Object) -> Object:
        endpoint = Endpoint(body["apiVersion"], body["kind"])
        return self._send("POST", endpoint.path(body["metadata"].get("namespace", "")), body)

    def patch(self, body: Object, changes: Object) -> Object:
        metadata = changes.get("metadata", {}) | _identity(body)
        return self._send("PATCH", path_of(body), changes | {"metadata": metadata})

    def edit(self, body: Object, edits: Object, subresource: str = "") -> Object:
        """Set values by JSON pointer, which can reach into lists. None removes."""
        edits = {"/metadata/resourceVersion": body["metadata"]["resourceVersion"]} | edits
        # Adding first keeps a removal from failing on a newer version, which is to be a conflict.
        steps = [{"op": "add", "path": path, "value": value} for path, value in edits.items()]
        steps += ({"op": "remove", "path": path} for path, value in edits.items() if value is None)
        return self._send("PATCH", path_of(body) + subresource, steps)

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

    def read_whole(self) -> Object:
        """The object as the server has it. The role may list, but not get."""
        metadata, endpoint = (
            self.body["metadata"],
            Endpoint(self.body["apiVersion"], self.body["kind"]),
        )
        path, name = endpoint.path(metadata.get("namespace", "")), metadata["name"]
        for item in self.api.request("GET", path, fieldSelector=f"metadata.name={name}")["items"]:
            if _identity(item) == _identity(self.body):
                return self.body | dict(item)
        raise ApiError(409, f"{self.key} has changed")

    def revoke(
        self, left: Decision, priority: int, retry_ms: int, charges: Charges, unreserve: Charges
    ) -> bool:
        """Take back a decision that the server has refused. False if it is no longer the latest."""
        request = Revoke(
            nonce=new_nonce(),
            key=self.key,
            version=self.version,
            token=self.item._token,
            decision=Blob(pack_decision(left)),
            priority=priority,
            timeout=retry_ms,
            epoch=self.epoch,
            charges=encode_charges(charges),
            unreserve=encode_charges(unreserve),
        )
        return bool(self.space.send(request).data["revoked"])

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

    def _send(self, method: str, path: str, body: Body) -> Object:
        if self.item.lost:
            raise LeaseLost(self.key)
        return self.api.request(method, path, body)


def condition(kind: str, holds: bool, reason: str, message: str) -> Object:
    return {"type": kind, "status": str(holds), "reason": reason, "message": message}


def reason_and_message(state: Decision, upstream: str = "") -> tuple[str, str]:
    """In upstream's words, where it has any. A throttle's figures change too often."""
    if state.state == "throttled":
        return "Throttled", "it waits for quota: see `distq explain`"
    return state.reason or "Scheduled", state.upstream_message or upstream or state.message


def _identity(body: Object) -> Object:
    return {name: body["metadata"][name] for name in ("uid", "resourceVersion")}
