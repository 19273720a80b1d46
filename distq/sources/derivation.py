"""Work out which objects follow from a change to the sources, and which no longer do.

An object that a source would make may be in the input already, as in a hub's export. It is then
*given*, and stands in for the one that would be *made*, until its source is edited or deleted.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import msgspec

from distq.errors import InputError, NotFound
from distq.manifests.parsing import Manifest, parse_manifest
from distq.profiles.karmada.api import ResourceBinding
from distq.profiles.pods.api import Pod
from distq.profiles.pods.job_kinds import inherited
from distq.sources import pods
from distq.sources.api import (
    CLUSTER_POLICY,
    POLICY,
    TEMPLATES,
    Controller,
    PodSource,
    PropagationPolicy,
    Source,
    source_key,
)
from distq.sources.policies import Policies, binding, policy_of, selected_keys
from distq.sources.reading import as_source, stored_source
from distq.sources.supplied import supplied

Changes = Mapping[str, Manifest | None]
"""Objects and sources by key. None deletes."""

MOST_PODS, _MOST_BYTES = 150_000, 2**28


class Record(msgspec.Struct, omit_defaults=True):
    """What is kept of a source."""

    body: dict[str, Any]
    made: list[str] = []
    given: list[str] = []
    outcome: dict[str, Any] = {}
    """What the source called for when it was last looked at: a binding, or a number of Pods."""

    def first_workload(self, own_key: str) -> str:
        if not (self.made or self.given):
            raise NotFound(f"no Pod or binding comes from {own_key}")
        return (self.made or self.given)[0]


class Earlier:
    """What earlier changes have left. As it is, that is nothing."""

    has_sources = False

    def records(self, keys: Collection[str]) -> dict[str, Record]:
        """A key that ends in a slash is a prefix."""
        return {}

    def objects(self, keys: Collection[str]) -> dict[str, Manifest]:
        return {}


class Derivation:
    def __init__(self, changes: Changes, earlier: Earlier, also: Iterable[str] = ()) -> None:
        """``also`` are stored sources to look at even if no change affects them."""
        self.objects: dict[str, Manifest | None] = {}
        """To be stored or deleted, in the order of the input."""
        self.records: dict[str, Record | None] = {}
        self.selected = set(also)
        """The keys and prefixes of the templates that the changed policies select, or did."""
        self.used_policies: set[str] = set()
        changes = {**changes, **pods.in_default_queues(changes, earlier.objects)}
        self._earlier, self._changes = earlier, {**changes, **supplied(changes, earlier.objects)}
        self._sources = {k: m for k, m in changes.items() if m and isinstance(m.resource, Source)}
        self._old: dict[str, Record] = {}
        self._pods = self._bytes = 0
        if not (self._sources or earlier.has_sources):
            self.objects = self._changes
            return
        followed = self._follow_all()
        for key, manifest in self._changes.items():
            if key not in self._sources:
                self.objects[key] = manifest
            self.objects |= followed.pop(key, {})
        for objects in followed.values():
            self.objects |= objects
        for record in self.records.values():
            labels = inherited(record.body["metadata"].get("labels", {})) if record else {}
            for given in record.given if record and labels else ():
                if (pod := self.objects.get(given)) and isinstance(pod.resource, Pod):
                    self.objects[given] = pods.labelled(pod, labels)

    def _follow_all(self) -> dict[str, dict[str, Manifest | None]]:
        """Returns what changes, for each source."""
        self._load(
            k
            for k, m in self._changes.items()
            if not m or k in self._sources or k.startswith("Pod/")
        )
        changed = [
            k for k, m in self._changes.items() if k in self._sources or (not m and k in self._old)
        ]
        versions = [m for key in changed for m in (self._sources.get(key), self._stored(key)) if m]
        policies = [policy_of(m) for m in versions if isinstance(m.resource, PropagationPolicy)]
        self.selected.update(key for policy in policies for key in selected_keys(policy))
        selected = self._load(self.selected)
        bare_pods = {k: m for k, m in self._changes.items() if m and isinstance(m.resource, Pod)}
        self._policies = self._policies_for([*changed, *selected, *bare_pods])
        for key, pod in bare_pods.items():
            if key in self._old or (self._policies.may_claim_pods and self._is_claimed(pod)):
                self._sources[key] = as_source(pod)
                changed.append(key)
        given = self._given()
        if more := given.keys() - {*changed, *selected}:
            self._policies = self._policies_for([*changed, *selected, *more])
        keys = dict.fromkeys([*changed, *selected, *given])
        known = {k for key in keys if key in self._old for k in self._old[key].given}
        self._stored_objects = self._earlier.objects(known - self._changes.keys())
        return {key: self._follow(key, given.get(key, [])) for key in keys}

    def _load(self, keys: Iterable[str]) -> list[str]:
        records = self._earlier.records(set(keys)) if self._earlier.has_sources else {}
        self._old = records | self._old
        return list(records)

    def _stored(self, key: str) -> Manifest | None:
        return stored_source(self._old[key].body) if key in self._old else None

    def _current(self, key: str) -> Manifest | None:
        return self._sources.get(key) if key in self._changes else self._stored(key)

    def _policies_for(self, templates: Iterable[str]) -> Policies:
        namespaces = {key.split("/")[1] for key in templates if key.count("/") == 2}
        stored = self._load([f"{CLUSTER_POLICY}/", *(f"{POLICY}/{name}/" for name in namespaces)])
        current = map(self._current, {*stored, *self._sources})
        return Policies(m for m in current if m and isinstance(m.resource, PropagationPolicy))

    def _is_claimed(self, pod: Manifest) -> bool:
        template = as_source(pod).resource
        return isinstance(template, Source) and bool(self._policies.matching(template))

    def _given(self) -> dict[str, list[str]]:
        """The keys of the input's Pods and bindings, by that of their source."""
        owners: dict[str, list[tuple[str, bool]]] = {}
        for key, manifest in self._changes.items():
            if manifest and isinstance(manifest.resource, Pod) and key not in self._sources:
                owners[key] = list(pods.possible_owners(manifest))
            elif manifest and isinstance(manifest.resource, ResourceBinding):
                about, namespace = manifest.resource.spec.resource, manifest.resource.namespace
                name = str(manifest.body["spec"]["resource"].get("name"))
                owners[key] = [(source_key(about.api_version, about.kind, namespace, name), True)]
        candidates = {owner for each in owners.values() for owner, _ in each}
        self._load(candidates - self._old.keys())
        sources = {key: m.resource for key in candidates if (m := self._current(key))}
        given: dict[str, list[str]] = {}
        for key, possible in owners.items():
            labels = self._changes[key].resource.labels  # type: ignore[union-attr]
            for owner, is_named in (pair for pair in possible if pair[0] in sources):
                source = sources[owner]
                if is_named or (isinstance(source, Controller) and pods.selects(source, labels)):
                    given.setdefault(owner, []).append(key)
                    break
        return given

    def _follow(self, key: str, newly_given: list[str]) -> dict[str, Manifest | None]:
        manifest, old = self._current(key), self._old.get(key, Record({}))
        objects = {
            k: self._changes.get(k, self._stored_objects.get(k)) for k in (*old.given, *newly_given)
        }
        given = {k: m for k, m in objects.items() if m}
        made: dict[str, Manifest] = {}
        self.records[key] = None
        if manifest is None:
            given = {}
        else:
            made, outcome = self._make(manifest, old.outcome, given)
            if outcome or not isinstance(manifest.resource, PodSource):
                own = [k for k in made if k not in given]
                self.records[key] = Record(manifest.body, own, list(given), outcome)
        gone = (k for k in (*old.made, *old.given) if k not in given and k not in made)
        changes: dict[str, Manifest | None] = {k: None for k in gone if k not in self._changes}
        if isinstance(manifest and manifest.resource, PodSource):  # Is a Pod, or has a binding.
            return changes | {key: None} | made
        return changes | {k: m for k, m in made.items() if k not in self._changes}

    def _make(
        self, manifest: Manifest, before: dict[str, Any], given: dict[str, Manifest]
    ) -> tuple[dict[str, Manifest], dict[str, Any]]:
        """Returns the objects and the outcome. What is no longer called for leaves ``given``."""
        source = manifest.resource
        assert isinstance(source, Source)
        matching = self._policies.matching(source)
        self.used_policies.update(policy_of(policy).key for policy in matching)
        bindings = [k for k, m in given.items() if isinstance(m.resource, ResourceBinding)]
        if not matching and "placement" in before.get("spec", ()):
            for key in (k for k in bindings if k not in self._changes):
                del given[key]
        bindings = [key for key in bindings if key in given]
        if matching or bindings:
            body = binding(source, matching[0] if matching else None)
            if not bindings:
                return _parsed([body], manifest), body
            edits = {
                k: v
                for k, v in body["spec"].items()
                if v != before.get("spec", body["spec"]).get(k)
            }
            edited = (given[k].body for k in bindings if edits)
            return _parsed(
                [each | {"spec": each["spec"] | edits} for each in edited], manifest
            ), body
        if isinstance(source, PodSource):
            return _parsed([self._changes.get(source.key, manifest).body], manifest), {}  # type: ignore[union-attr]
        if isinstance(source, Controller) and not self._is_part_of_deployment(source):
            return self._make_pods(manifest, source, before, given)
        if TEMPLATES in manifest.body and pods.names_queue(manifest):
            wanted = sum(count for _, count, _ in manifest.body[TEMPLATES])
            self._allow(manifest, source, wanted)
            return pods.pods_of_templates(manifest), {"pods": wanted}
        return {}, {}

    def _is_part_of_deployment(self, source: Controller) -> bool:
        owners = (o.name for o in source.metadata.owner_references if o.kind == "Deployment")
        keys = [source_key("apps/v1", "Deployment", source.namespace, name) for name in owners]
        self._load(key for key in keys if key not in self._old and key not in self._changes)
        return any(map(self._current, keys))

    def _make_pods(
        self,
        manifest: Manifest,
        source: Controller,
        before: dict[str, Any],
        given: dict[str, Manifest],
    ) -> tuple[dict[str, Manifest], dict[str, Any]]:
        present = {k: m.resource for k, m in given.items() if isinstance(m.resource, Pod)}
        succeeded = sum(pod.status.phase == "Succeeded" for pod in present.values())
        wanted = 0 if source.deleting or pods.is_suspended(source) else source.wanted(succeeded)
        outcome = {"pods": wanted, "template": source.template.digest()}
        # A StatefulSet waits for a Pod to be gone before it replaces it.
        waits = source.kind_name == "StatefulSet"
        live = [
            k for k, pod in present.items() if not pod.has_ended and (waits or not pod.deleting)
        ]
        if before and before != outcome:
            kept = wanted if before.get("template") == outcome["template"] else 0
            for key in (
                k for k in sorted(live, key=lambda k: (len(k), k))[kept:] if k not in self._changes
            ):
                del given[key]
        missing = max(wanted - sum(key in given for key in live), 0)
        self._allow(manifest, source, missing)
        return pods.new_pods(manifest, missing, lambda k: k in given or k in self._changes), outcome

    def _allow(self, manifest: Manifest, source: Source, missing: int) -> None:
        self._pods += missing
        self._bytes += missing * len(msgspec.msgpack.encode(manifest.body))
        if self._pods > MOST_PODS or self._bytes > _MOST_BYTES:
            raise InputError(
                f"{manifest.read_from}: {source.key}: with its {missing:,} Pods, the input makes"
                f" more than {MOST_PODS:,} Pods or {_MOST_BYTES >> 20} MiB of them"
            )


def _parsed(bodies: Iterable[dict[str, Any]], source: Manifest) -> dict[str, Manifest]:
    manifests = (parse_manifest(body, source.read_from, source.title) for body in bodies)
    return {m.resource.key: m for m in manifests if m.resource}
