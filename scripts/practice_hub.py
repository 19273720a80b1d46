"""Run a practice hub for Open Cluster Management on loopback, until it is stopped.

The hub is a real etcd and kube-apiserver with minimal CRDs. It has no controllers and no clusters,
and starts with the decisions for the Placements of examples/ocm.yaml.
"""

from __future__ import annotations

import argparse
import signal
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from local_crds import minimal_crds
from local_kubernetes import PROGRAMS, LocalKubernetes, what_is_missing

from distq.bridges.kubernetes.protocol import Object
from distq.manifests.kinds import LAST_APPLIED

OCM = "cluster.open-cluster-management.io"
DECIDED = {"web": ["dublin", "ohio"], "search": ["milan"], "payments": ["dublin"]}
REPORTED_BY_AGENTS = "ManagedCluster", "AddOnPlacementScore"


def decision(placement: str, clusters: list[str]) -> Object:
    labels = {f"{OCM}/placement": placement}
    return {
        "apiVersion": f"{OCM}/v1beta1",
        "kind": "PlacementDecision",
        "metadata": {"name": f"{placement}-decision-1", "namespace": "shop", "labels": labels},
        "status": {"decisions": [{"clusterName": name, "reason": ""} for name in clusters]},
    }


def furnish(hub: LocalKubernetes) -> None:
    crds = minimal_crds("ocm")
    for spec in (crd["spec"] for crd in crds):
        if spec["names"]["kind"] in REPORTED_BY_AGENTS:
            # No agent runs, so `kubectl apply` must be able to set the status.
            del spec["versions"][0]["subresources"]
    hub.install(*crds)
    metadata = {"name": "shop", "annotations": {LAST_APPLIED: "{}"}}  # Or else kubectl warns.
    hub.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    for placement, clusters in DECIDED.items():
        hub.create(decision(placement, clusters))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kubeconfig", type=Path, help="a new file, which is removed at the end")
    kubeconfig = parser.parse_args().kubeconfig
    if missing := what_is_missing(PROGRAMS):
        sys.exit(missing)
    try:
        kubeconfig.touch(0o600, exist_ok=False)
    except OSError as error:
        sys.exit(f"cannot create {kubeconfig}: {error.strerror}")
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory() as folder,
        LocalKubernetes(Path(folder)) as hub,
    ):
        hub.callback(kubeconfig.unlink, missing_ok=True)
        hub.start_empty()
        furnish(hub)
        kubeconfig.write_text(hub.admin_kubeconfig.read_text())
        print(f"The practice hub is ready at https://127.0.0.1:{hub.port}", flush=True)
        sys.exit(f"kube-apiserver has ended with status {hub.api_server.wait()}")


if __name__ == "__main__":
    main()
