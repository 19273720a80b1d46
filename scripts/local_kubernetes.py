"""A throwaway etcd and kube-apiserver on loopback, for tests and benchmarks."""

from __future__ import annotations

import json
import secrets
import shutil
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import helm_chart
from local_crds import crds_of
from local_redis import free_port

import distq
from distq.bridges.kubernetes.client import Api
from distq.bridges.kubernetes.intake import Endpoint, path_of
from distq.bridges.kubernetes.protocol import ApiError, Object

ROOT = Path(__file__).parent.parent
PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "openssl")


def what_is_missing(programs: tuple[str, ...] = (*PROGRAMS, "helm")) -> str | None:
    missing = [program for program in programs if shutil.which(program) is None]
    return f"not on PATH: {', '.join(missing)}" if missing else None


class LocalKubernetes(ExitStack[None]):
    """``admin`` may do anything. ``kubeconfig`` is the chart's service account."""

    def __init__(self, folder: Path, *api_server_options: str) -> None:
        super().__init__()
        self.folder, self._options = folder, api_server_options
        self.kubeconfig, self.admin_kubeconfig = folder / "distq.json", folder / "admin.json"
        self.authority = folder / "certs/apiserver.crt"
        self.port, self._etcd = free_port(), f"http://127.0.0.1:{free_port()}"

    def start(self, *systems: str) -> None:
        self.start_empty()
        self.install(*(crd for system in systems for crd in crds_of(system)))
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "distq"}})
        for body in helm_chart.roles():
            self.create(body)
        self.write_kubeconfig(self.kubeconfig, self.new_token())

    def start_empty(self) -> None:
        key, token = str(self.folder / "sa.key"), secrets.token_hex(16)
        subprocess.run(["openssl", "genrsa", "-out", key, "2048"], check=True, capture_output=True)
        (self.folder / "tokens.csv").write_text(f"{token},admin,admin,system:masters\n")
        peer = f"http://127.0.0.1:{free_port()}"
        self.run(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={self._etcd}",
            f"--advertise-client-urls={self._etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        self.write_kubeconfig(self.admin_kubeconfig, token)
        self.start_api_server()

    def start_api_server(self, *options: str) -> None:
        self.api_server = self.run(
            "kube-apiserver",
            f"--etcd-servers={self._etcd}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--cert-dir=certs",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            "--service-account-key-file=sa.key",
            "--service-account-signing-key-file=sa.key",
            f"--service-account-issuer=https://127.0.0.1:{self.port}",
            *self._options,
            *options,
        )

        def is_ready() -> Object:
            self.admin = Api(str(self.admin_kubeconfig), 10_000)
            self.admin._open("GET", "/readyz", None, {}, 5, preload=True)
            return self.admin.request("GET", "/api/v1/namespaces/default")

        retry(is_ready)

    def restart_api_server(self, *options: str) -> None:
        self.api_server.kill()
        self.api_server.wait()
        self.start_api_server(*options)

    def run(self, *command: str) -> subprocess.Popen[bytes]:
        log = self.enter_context((self.folder / f"{command[0]}.log").open("ab"))
        process = self.enter_context(
            subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        )
        self.callback(process.kill)
        return process

    def run_component(self, program: str, *options: str) -> subprocess.Popen[bytes]:
        """Run kube-scheduler or kube-controller-manager as ``admin``, with no port of its own."""
        alone = f"--kubeconfig={self.admin_kubeconfig}", "--leader-elect=false", "--secure-port=0"
        return self.run(program, *alone, *options)

    def new_token(self, **spec: Any) -> str:
        path = "/api/v1/namespaces/distq/serviceaccounts/distq/token"
        return str(self.admin.request("POST", path, {"spec": spec})["status"]["token"])

    def write_kubeconfig(self, file: Path, token: str, proxy: str | None = None) -> None:
        server = proxy or f"https://127.0.0.1:{self.port}"
        cluster = {"server": server, "certificate-authority": str(self.authority)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": "local", "user": {"token": token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
            "current-context": "local",
        }
        file.write_text(json.dumps(config))

    def install(self, *crds: Object) -> None:
        for crd in crds:
            self.create({field: value for field, value in crd.items() if field != "status"})
        for spec in (crd["spec"] for crd in crds):
            version = next(version["name"] for version in spec["versions"] if version["storage"])
            path = f"/apis/{spec['group']}/{version}/{spec['names']['plural']}"
            retry(lambda path=path: self.admin.request("GET", path))  # type: ignore[misc]

    def create(self, body: Object) -> Object:
        """Creating an object drops its status, which takes a second request."""
        collection = Endpoint(body["apiVersion"], body["kind"]).path(
            body["metadata"].get("namespace", "")
        )
        created = self.admin.request("POST", collection, body)
        if not body.get("status"):
            return created
        return self.admin.request("PATCH", f"{path_of(body)}/status", {"status": body["status"]})


def retry(action: Callable[[], object]) -> None:
    give_up = time.monotonic() + 90
    while time.monotonic() < give_up:
        with suppress(ApiError, distq.InputError):
            action()
            return
        time.sleep(0.1)
    action()
