"""Kueue's own controller on a local API server, for comparing distq with it."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from pathlib import Path

from local_kubernetes import LocalKubernetes
from local_redis import free_port

import distq

SOURCE = Path(os.environ.get("DISTQ_KUEUE_SOURCE", "kueue"))
CERTIFICATES = Path("/etc/kueue/metrics/certs")
"""Kueue does not start without a tls.crt and a tls.key here. Any will do."""
QPS = 300


def what_kueue_lacks() -> str | None:
    if shutil.which("kueue") and SOURCE.is_dir() and CERTIFICATES.is_dir():
        return None
    return f"it needs kueue on PATH, its source in DISTQ_KUEUE_SOURCE, and {CERTIFICATES}"


def install_kueue(hub: LocalKubernetes) -> None:
    hub.install(*distq.load(SOURCE / "config/components/crd/bases"))


def run_kueue(hub: LocalKubernetes, *, fair_sharing: bool = False) -> subprocess.Popen[bytes]:
    """With the rates of its shipped configuration. Its webhooks are not registered, so a Job must
    be created suspended.
    """
    kinds = {"Workload": 10, "LocalQueue": 5, "ClusterQueue": 5, "Cohort": 1, "ResourceFlavor": 1}
    workers = {"Job.batch": 5} | {f"{kind}.kueue.x-k8s.io": n for kind, n in kinds.items()}
    strategies = ["LessThanOrEqualToFinalShare", "LessThanInitialShare"]
    config = {
        "apiVersion": "config.kueue.x-k8s.io/v1beta2",
        "kind": "Configuration",
        "health": {"healthProbeBindAddress": f"127.0.0.1:{free_port()}"},
        "metrics": {"bindAddress": "0"},
        "webhook": {"host": "127.0.0.1", "port": free_port(), "certDir": str(CERTIFICATES)},
        "internalCertManagement": {"enable": False},
        "leaderElection": {"leaderElect": False},
        "controller": {"groupKindConcurrency": workers},
        "clientConnection": {"qps": QPS, "burst": 500},
        "integrations": {"frameworks": ["batch/job"]},
        "featureGates": {"VisibilityOnDemand": False},
        "fairSharing": {"preemptionStrategies": strategies} if fair_sharing else None,
    }
    (hub.folder / "kueue.json").write_text(json.dumps(config))
    return hub.run("kueue", "--config=kueue.json", f"--kubeconfig={hub.admin_kubeconfig}")
