"""What a kubelet and a cluster's network would do for the chart's Pods, without containers.

All of it is in a network namespace that has only a loopback device. So the Pods listen on their own
ports and addresses, and a Service's address leads to them.
"""

import base64
import ctypes
import os
import re
import shutil
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress
from http.client import HTTPConnection, HTTPSConnection
from pathlib import Path
from tempfile import mkdtemp

from distq.bridges.kubernetes.intake import Endpoint
from tests.support import ROOT, wait_for

SERVICES = "10.0.0.0/24"
ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"
CLONE_NEWNET = 0x40000000


def what_a_node_lacks():
    if missing := [name for name in ("bwrap", "ip", "redis-server") if not shutil.which(name)]:
        return f"not on PATH: {', '.join(missing)}"
    tried = subprocess.run(["unshare", "--net", "true"], capture_output=True)
    return "this user may not make a network namespace" if tried.returncode else None


@contextmanager
def own_network():
    """For this thread, and the processes that it starts."""
    libc = ctypes.CDLL(None, use_errno=True)
    with Path("/proc/thread-self/ns/net").open() as before:
        assert libc.unshare(CLONE_NEWNET) == 0, os.strerror(ctypes.get_errno())
        try:
            for command in ("link set lo up", f"route add local {SERVICES} dev lo"):
                subprocess.run(["ip", *command.split()], check=True)
            yield
        finally:
            assert libc.setns(before.fileno(), CLONE_NEWNET) == 0


def get(port, path, *, is_secure=False, **headers):
    """As a kubelet asks: not by the loopback address, and without checking a certificate."""
    place = "10.0.0.254", port
    unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
    link = HTTPSConnection(*place, context=unchecked) if is_secure else HTTPConnection(*place)
    try:
        link.request("GET", path, headers=headers)
        answer = link.getresponse()
        return answer.status, answer.read().decode()
    finally:
        link.close()


class Pod(ExitStack):
    """The one container of a Deployment or a StatefulSet, as the API server has stored it."""

    def __init__(self, server, namespace, kind, name):
        super().__init__()
        self._server, self._namespace = server, namespace
        self._folder = Path(mkdtemp(prefix=f"{name}-", dir=server.folder))
        owner = self._read(kind, name, "apps/v1")["spec"]
        self._spec = owner["template"]["spec"]
        (self._container,) = self._spec["containers"]
        self._claims = {each["metadata"]["name"] for each in owner.get("volumeClaimTemplates", ())}
        self.ports = {port["name"]: port["containerPort"] for port in self._container["ports"]}
        self.env = {each["name"]: self._value(each) for each in self._container.get("env", ())}
        self._sandbox = self._make_sandbox()

    def start(self):
        given = [*self._container.get("command", ["distq"]), *self._container["args"]]
        command = [re.sub(r"\$\((\w+)\)", lambda m: self.env[m[1]], word) for word in given]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [*self._sandbox, *command], stdout=log, stderr=log, start_new_session=True
            )
        self.callback(self.kill)
        return self

    def kill(self):
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        wait_for(lambda: not any(map(_listens, self.ports.values())))

    def wait_until_ready(self):
        probes = [probe for field, probe in self._container.items() if field.endswith("Probe")]
        assert {"livenessProbe", "readinessProbe"} <= self._container.keys()
        try:
            wait_for(lambda: self._process.poll() is not None or all(map(self._passes, probes)))
            assert self._process.poll() is None
        except AssertionError as error:
            raise AssertionError(self.log) from error
        return self

    @property
    def log(self):
        return (self._folder / "log").read_text()

    def exec(self, *command):
        return subprocess.run([*self._sandbox, *command], capture_output=True, text=True)

    def _passes(self, probe):
        if "exec" in probe:
            return self.exec(*probe["exec"]["command"]).returncode == 0
        if "tcpSocket" in probe:
            return _listens(self.ports[probe["tcpSocket"]["port"]])
        asked = probe["httpGet"]
        port, is_secure = self.ports[asked["port"]], asked["scheme"] == "HTTPS"
        return _listens(port) and get(port, asked["path"], is_secure=is_secure)[0] == 200

    def _read(self, kind, name, api_version="v1"):
        return self._server.admin.request(
            "GET", Endpoint(api_version, kind).path(self._namespace, name)
        )

    def _secret(self, name):
        data = self._read("Secret", name)["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def _value(self, variable):
        if "value" in variable:
            return variable["value"]
        source = variable["valueFrom"]["secretKeyRef"]
        return self._secret(source["name"])[source["key"]]

    def _volume(self, name, files):
        (folder := self._folder / name).mkdir()
        for file, text in files.items():
            (folder / file).write_text(text)
        return str(folder)

    def _mounts(self):
        volumes = {volume["name"]: volume for volume in self._spec.get("volumes", ())}
        for mount in self._container.get("volumeMounts", ()):
            name, files = mount["name"], {}
            volume = {} if name in self._claims else volumes[name]
            if "secret" in volume:
                files = self._secret(volume["secret"]["secretName"])
            elif "configMap" in volume:
                files = self._read("ConfigMap", volume["configMap"]["name"])["data"]
            yield "--ro-bind" if files else "--bind", self._volume(name, files), mount["mountPath"]
        if self._spec.get("automountServiceAccountToken", True):
            path = Endpoint("v1", "ServiceAccount").path(
                self._namespace, self._spec.get("serviceAccountName", "default")
            )
            issued = self._server.admin.request("POST", f"{path}/token", {"spec": {}})
            files = {"token": issued["status"]["token"], "namespace": self._namespace}
            files["ca.crt"] = self._server.authority.read_text()
            yield "--ro-bind", self._volume("account", files), ACCOUNT

    def _hosts(self):
        for service in self._server.admin.list(Endpoint("v1", "Service").path(self._namespace))[0]:
            name = service["metadata"]["name"]
            yield f"{service['spec']['clusterIP']} {name}.{self._namespace}.svc\n"

    def _make_sandbox(self):
        """The root is empty and read-only but for the programs, which stand in for the image."""
        assert self._container["securityContext"]["readOnlyRootFilesystem"]
        user, redis = self._spec["securityContext"], Path(shutil.which("redis-server")).parent
        programs = "/usr", "/bin", "/lib", "/lib64", "/etc/alternatives", redis.parent
        programs += sys.base_prefix, sys.prefix, ROOT / "distq"
        hosts = self._volume("etc", {"hosts": "".join(self._hosts())}) + "/hosts"
        env = self.env | {
            "PATH": f"{Path(sys.executable).parent}:{redis}:/usr/bin",
            "PYTHONPATH": ROOT,
            "HOME": "/",
            "KUBERNETES_SERVICE_HOST": "127.0.0.1",
            "KUBERNETES_SERVICE_PORT": self._server.port,
        }
        options = [
            ("bwrap", "--unshare-user", "--unshare-pid", "--die-with-parent", "--clearenv"),
            ("--uid", user["runAsUser"], "--gid", user["runAsGroup"], "--cap-drop", "ALL"),
            *self._mounts(),
            *(("--ro-bind-try", path, path) for path in programs),
            ("--ro-bind", hosts, "/etc/hosts", "--dev", "/dev", "--proc", "/proc"),
            ("--remount-ro", "/", "--chdir", "/"),
            *(("--setenv", *pair) for pair in env.items()),
        ]
        return [str(word) for option in options for word in option]


def _listens(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False
