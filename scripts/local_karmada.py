"""A throwaway Karmada control plane on loopback, with members that have Nodes and run nothing."""

from __future__ import annotations

import base64
import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import yaml
from local_kubernetes import LocalKubernetes, retry
from local_redis import free_port, wait_until

import distq
from distq.bridges.kubernetes.protocol import Object

PROGRAMS = (
    "etcd",
    "openssl",
    "kube-apiserver",
    "kube-controller-manager",
    "karmada-aggregated-apiserver",
    "karmada-controller-manager",
    "karmada-scheduler",
    "karmada-webhook",
)
SOURCE = os.environ.get("DISTQ_KARMADA_SOURCE", "")
"""Karmada's source, at the version of its programs, for the CRDs and the webhook configuration."""

CLUSTERS = "/apis/cluster.karmada.io/v1alpha1/clusters"

_SERVICE = {"name": "karmada-aggregated-apiserver", "namespace": "karmada-system"}
_GATES = "--feature-gates=Failover=true,FederatedQuotaEnforcement=true"
# Left alone, these two would listen on every interface.
_NO_PORTS = "--metrics-bind-address=0", "--health-probe-bind-address=0"
_CERTIFICATE = "--tls-cert-file=tls.crt", "--tls-private-key-file=tls.key"
_AGGREGATING = (
    "--client-ca-file=tls.crt",
    "--proxy-client-cert-file=proxy.crt",
    "--proxy-client-key-file=proxy.key",
    "--requestheader-client-ca-file=proxy.crt",
    "--requestheader-allowed-names=proxy",
    "--requestheader-username-headers=X-Remote-User",
    "--requestheader-group-headers=X-Remote-Group",
    "--requestheader-extra-headers-prefix=X-Remote-Extra-",
)


def what_is_missing() -> str | None:
    if missing := [program for program in PROGRAMS if shutil.which(program) is None]:
        return f"not on PATH: {', '.join(missing)}"
    return None if SOURCE else "set DISTQ_KARMADA_SOURCE to the folder of Karmada's source"


class LocalKarmada(LocalKubernetes):
    """The hub. It has no member until ``join``, and no scheduler until ``start_scheduler``."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.members: dict[str, LocalKubernetes] = {}
        self._aggregated_port = free_port()
        self._as_admin = f"--kubeconfig={self.admin_kubeconfig}"

    def start(self, *systems: str) -> None:
        self._self_sign("tls", "IP:127.0.0.1,DNS:{name}.{namespace}.svc".format(**_SERVICE))
        self._self_sign("proxy", "DNS:proxy")
        super().start(*systems)
        for name in ("karmada-system", "karmada-cluster"):
            self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        self._start_webhook()
        self._register_aggregated_server()
        self.start_aggregated_server()
        self.run(
            "kube-controller-manager",
            self._as_admin,
            "--controllers=namespace,garbagecollector",
            "--secure-port=0",
            "--leader-elect=false",
        )
        self.run(
            "karmada-controller-manager",
            self._as_admin,
            *_NO_PORTS,
            _GATES,
            "--leader-elect=false",
            "--enable-no-execute-taint-eviction=true",
            "--resource-eviction-rate=100",
            "--cluster-status-update-frequency=2s",
            "--cluster-failure-threshold=4s",
            "--graceful-eviction-timeout=3s",  # No replica ever becomes healthy.
        )

    def run(self, *command: str) -> subprocess.Popen[bytes]:
        return super().run(*command, *(_AGGREGATING if command[0] == "kube-apiserver" else ()))

    def start_scheduler(self, name: str) -> subprocess.Popen[bytes]:
        options = *_NO_PORTS, "--leader-elect=false", f"--scheduler-name={name}"
        return self.run("karmada-scheduler", self._as_admin, *options)

    def start_aggregated_server(self) -> None:
        self.aggregated_server = self.run(
            "karmada-aggregated-apiserver",
            self._as_admin,
            f"--authentication-kubeconfig={self.admin_kubeconfig}",
            f"--authorization-kubeconfig={self.admin_kubeconfig}",
            f"--etcd-servers={self._etcd}",
            "--bind-address=127.0.0.1",
            f"--secure-port={self._aggregated_port}",
            *_CERTIFICATE,
        )
        retry(lambda: self.admin.list(CLUSTERS))

    def join(self, name: str, nodes: int, cpu: int) -> None:
        """A node has 8 GiB for each CPU, as the default resource models do from 2 CPUs up."""
        (self.folder / name).mkdir()
        member = self.members[name] = LocalKubernetes(self.folder / name)
        self.enter_context(member)
        member.start()
        size = {"cpu": str(cpu), "memory": f"{cpu * 8}Gi", "pods": "110"}
        ready = {"type": "Ready", "status": "True"}
        for n in range(nodes):
            status = {"capacity": size, "allocatable": size, "conditions": [ready]}
            node = {"metadata": {"name": f"n{n}"}, "status": status}
            member.admin.request("POST", "/api/v1/nodes", node)

        config = json.loads(member.admin_kubeconfig.read_text())
        address, user = config["clusters"][0]["cluster"], config["users"][0]["user"]
        secret = {"name": name, "namespace": "karmada-cluster"}
        data = {"caBundle": Path(address["certificate-authority"]).read_text(), **user}
        self.create({"apiVersion": "v1", "kind": "Secret", "metadata": secret, "stringData": data})
        spec = {"id": name, "syncMode": "Push", "apiEndpoint": address["server"]}
        spec |= {"secretRef": secret, "impersonatorSecretRef": secret}
        self.admin.request("POST", CLUSTERS, {"metadata": {"name": name}, "spec": spec})

        def modelled() -> int:
            status = self.admin.request("GET", f"{CLUSTERS}/{name}").get("status", {})
            grades = status.get("resourceSummary", {}).get("allocatableModelings", ())
            return sum(grade["count"] for grade in grades)

        wait_until(lambda: modelled() == nodes, f"the hub knows the nodes of {name}")

    def _start_webhook(self) -> None:
        port = free_port()
        url = f"https://127.0.0.1:{port}"
        crds = distq.load(Path(SOURCE, "charts/karmada/_crds/bases"))
        target = {"url": f"{url}/convert", "caBundle": self._authority}
        webhook = {"clientConfig": target, "conversionReviewVersions": ["v1"]}
        for crd in crds:
            if crd["spec"]["names"]["kind"].endswith("ResourceBinding"):
                crd["spec"]["conversion"] = {"strategy": "Webhook", "webhook": webhook}
        self.install(*crds)
        address = "--bind-address=127.0.0.1", f"--secure-port={port}"
        self.run("karmada-webhook", self._as_admin, *_NO_PORTS, _GATES, *address, "--cert-dir=.")
        text = Path(SOURCE, "artifacts/deploy/webhook-configuration.yaml").read_text()
        text = re.sub(r"https://[^/]+", url, text).replace("{{caBundle}}", self._authority)
        for configuration in yaml.safe_load_all(text):
            self.create(configuration)

    def _register_aggregated_server(self) -> None:
        alias = {"type": "ExternalName", "externalName": "127.0.0.1"}
        self.create({"apiVersion": "v1", "kind": "Service", "metadata": _SERVICE, "spec": alias})
        registration: Object = {
            "apiVersion": "apiregistration.k8s.io/v1",
            "kind": "APIService",
            "metadata": {"name": "v1alpha1.cluster.karmada.io"},
            "spec": {
                "group": "cluster.karmada.io",
                "version": "v1alpha1",
                "groupPriorityMinimum": 2000,
                "versionPriority": 10,
                "caBundle": self._authority,
                "service": _SERVICE | {"port": self._aggregated_port},
            },
        }
        self.create(registration)

    def _self_sign(self, name: str, alternative_names: str) -> None:
        command = f"openssl req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.crt"
        subject = "-subj", f"/CN={name}", "-addext", f"subjectAltName={alternative_names}"
        subprocess.run(
            [*command.split(), *subject], cwd=self.folder, check=True, capture_output=True
        )

    @property
    def _authority(self) -> str:
        return base64.b64encode((self.folder / "tls.crt").read_bytes()).decode()
