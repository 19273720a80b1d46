"""Run an image's files as Compose would, and put work through them. ``try-image`` starts this.

Each container is the first process of its own namespaces, with its own address, a read-only root,
and the image's user, folder and environment. The service "redis" is this machine's redis-server.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import signal
import subprocess
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import redis
import rq
import yaml
from local_redis import wait_until

import distq

PROJECT, SCRATCH = Path(__file__).parent.parent, Path("/run")
ROOT = SCRATCH / "image"
SUBNET = "10.213.0"
GRACE = 10
"""The seconds that Docker gives a container between SIGTERM and SIGKILL."""

Service = dict[str, Any]


def sh(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True)


def _output(command: list[str]) -> bytes:
    return subprocess.run(command, capture_output=True).stdout


def expect(what: str, seen: object, wanted: object) -> None:
    if seen != wanted:
        sys.exit(f"FAILED: {what}: expected {wanted!r}, and saw {seen!r}")
    print(f"ok: {what}", flush=True)


class Container:
    def __init__(self, name: str, address: str, command: list[str], env: dict[str, str]) -> None:
        self.name, self.address, self._env = name, address, env
        self._log = SCRATCH / f"{address}.log"
        with self._log.open("w") as log:
            self._outer = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    @property
    def log(self) -> str:
        return self._log.read_text()

    @property
    def pid(self) -> int:
        """Of its first process, as seen from outside."""
        first = ["pgrep", "--parent", str(self._outer.pid)]
        wait_until(lambda: self._is_unshared() and _output(first), f"{self.name} has started")
        return int(_output(first))

    def _is_unshared(self) -> bool:
        assert self._outer.poll() is None, f"{self.name} has ended"
        return Path(f"/proc/{self._outer.pid}/comm").read_text() == "unshare\n"

    def passes(self, check: list[str], user: str) -> bool:
        enter = ["nsenter", f"--target={self.pid}", "--all", "--root", "--wd", f"--setuid={user}"]
        return not subprocess.run([*enter, *check], env=self._env, capture_output=True).returncode

    def wait(self, seconds: float = 120) -> int | None:
        """Returns its exit status, or None if it goes on."""
        try:
            return self._outer.wait(seconds)
        except subprocess.TimeoutExpired:
            return None

    def wait_for_log(self, pattern: str) -> str:
        wait_until(lambda: re.search(pattern, self.log), f"{self.name} logs {pattern!r}")
        return str(re.findall(pattern, self.log)[0])

    def stop(self) -> int | None:
        os.kill(self.pid, signal.SIGTERM)
        return self.wait(GRACE)


class Engine:
    def __init__(self, files: str, config: dict[str, Any]) -> None:
        self.containers: list[Container] = []
        self._config = config
        self.user, self._group = config["User"].split(":")
        source = shlex.quote(files)
        sh(f"""
            mount -t tmpfs tmpfs {SCRATCH}
            mkdir {ROOT} {SCRATCH}/data
            printf '127.0.0.1 localhost\\n{SUBNET}.2 redis\\n' >{source}/etc/hosts
            mount --bind {source} {ROOT}
            mount -o remount,bind,ro {ROOT}
            mount -t tmpfs -o mode=755 tmpfs {ROOT}/dev
            for name in null zero random urandom; do
              touch {ROOT}/dev/$name && mount --bind /dev/$name {ROOT}/dev/$name
            done
            ip link add name lan up type bridge
            ip address add {SUBNET}.1/24 dev lan
        """)

    def start(self, name: str, service: Service) -> Container:
        number = len(self.containers) + 2
        sh(f"""
            ip netns add c{number}
            ip link add name c{number} up master lan type veth peer name eth0 netns c{number}
            ip -n c{number} address add {SUBNET}.{number}/24 dev eth0
            ip -n c{number} link set eth0 up
            ip -n c{number} link set lo up
        """)
        env, mounts = dict(os.environ), ""
        if "build" in service:
            env = dict(pair.split("=", 1) for pair in self._config["Env"])
            env["HOME"] = self._home()
            for variable, value in service.get("environment", {}).items():
                env[variable] = re.sub(r"\$\{\w+:-(.*)}", r"\1", value)
            mounts = "".join(f"mount -t tmpfs tmpfs {ROOT}{at}; " for at in service["tmpfs"])
            inside = [f"--root={ROOT}", f"--wd={self._config['WorkingDir']}"]
            inside += [f"--setgid={self._group}", f"--setuid={self.user}"]
            inside += service.get("entrypoint", self._config["Entrypoint"])
            inside += service.get("command", self._config["Cmd"])
        else:  # Redis's own image has protected mode off.
            inside = [f"--wd={SCRATCH}/data", *service["command"], "--protected-mode", "no"]
        script = f'{mounts}exec setpriv --no-new-privs unshare --pid --fork --mount-proc "$@"'
        command = ["ip", "netns", "exec", f"c{number}", "sh", "-ec", script, "sh", *inside]
        self.containers.append(Container(name, f"{SUBNET}.{number}", command, env))
        return self.containers[-1]

    def run(self, service: Service, *command: str) -> str:
        """As ``docker compose run``. Returns the log."""
        container = self.start(command[0], service | {"command": [*command]})
        assert container.wait() == 0, f"{command} failed"
        return container.log

    def wait_until_healthy(self, container: Container, service: Service) -> None:
        user = self.user if "build" in service else "0"
        check = service["healthcheck"]["test"][1:]
        wait_until(lambda: container.passes(check, user), f"{container.name} is healthy")
        print(f"ok: {container.name} is healthy", flush=True)

    def _home(self) -> str:
        users = (line.split(":") for line in (ROOT / "etc/passwd").read_text().splitlines())
        return next((fields[5] for fields in users if fields[2] == self.user), "/")


def try_the_demo(engine: Engine, bare: Service) -> None:
    here = [sys.executable, "-m", "distq", "run", "examples/"]
    report = subprocess.check_output(here, cwd=PROJECT, stderr=subprocess.STDOUT, text=True)
    expect("the demo's report", engine.run(bare, "run", "examples/"), report)
    extras = "import cel_expr_python, distq.bridges.kubernetes.client, re2, os; print(os.getuid())"
    user = engine.run(bare | {"entrypoint": ["python3"]}, "-c", extras)
    expect("its extras import, as its own user", user, "65532\n")


def try_the_work(engine: Engine, services: dict[str, Service], up: dict[str, Container]) -> None:
    engine.run(services["worker"], "apply", "examples/")
    engine.run(services["worker"], "wait", "--timeout", "60")
    client = redis.Redis(up["redis"].address)
    states = {key: w["state"] for key, w in distq.status(client).to_dict()["workloads"].items()}
    expect(
        "examples are scheduled and held", {"scheduled", "throttled"} - {*states.values()}, set()
    )

    token = up["dashboard"].wait_for_log(r"#token=(\S+)")
    url = f"http://{up['dashboard'].address}:8765/api/v1/workloads?limit=200"
    request = Request(url, headers={"Authorization": f"Bearer {token}"})
    listed = json.load(build_opener(ProxyHandler({})).open(request))["items"]
    expect("the dashboard lists them", states.keys() - {each["key"] for each in listed}, set())

    distq.apply(client, [distq.pool("default", slots=1), distq.throttle("jobs", count=1)])
    queue = distq.Queue("default", client)
    jobs = [queue.enqueue("os.getuid") for _ in range(3)]
    jobs.append(queue.enqueue_in(timedelta(seconds=1), "os.getuid"))  # The leader's timer.
    wait_until(lambda: all(job.return_value(refresh=True) for job in jobs), "the jobs have run")
    expect("RQ jobs run, as its own user", {job.return_value() for job in jobs}, {65532})
    engine.run(services["worker"], "check")


def try_stopping(
    engine: Engine, bare: Service, services: dict[str, Service], up: dict[str, Container]
) -> None:
    client = redis.Redis(up["redis"].address)
    # After RQ's worker has signed off, redis-py may wait a minute for its pub/sub thread.
    before = rq.Worker.count(client)
    up["rq-worker"].stop()
    expect("rq-worker signs off on SIGTERM", (before, rq.Worker.count(client)), (1, 0))
    for name in "dashboard", "worker", "leader":
        expect(f"{name} stops on SIGTERM", up[name].stop(), 0)

    # This command has no handler of its own for SIGTERM, and waits as no worker is left.
    distq.apply(client, [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "late"}}])
    waiting = engine.start("wait", services["worker"] | {"command": ["wait"]})
    wait_until(lambda: f"{waiting.address}:" in str(client.client_list()), "it has connected")
    expect("`distq wait` stops on SIGTERM", waiting.stop(), 128 + signal.SIGTERM)

    environment = services["worker"]["environment"] | {"DISTQ_PLUGINS": "my_plugins"}
    alone = engine.start("the image's own command", bare | {"environment": environment})
    engine.run(services["worker"], "wait", "--timeout", "60")
    expect("a worker with plugins and no folder to write works, and stops", alone.stop(), 0)
    expect("redis stops on SIGTERM", up["redis"].stop(), 0)


def try_image(engine: Engine) -> None:
    services = yaml.safe_load((PROJECT / "docker-compose.yml").read_text())["services"]
    bare: Service = {"build": {}, "tmpfs": []}
    up = {}
    for name, service in services.items():
        up[name] = engine.start(name, service)
        if "healthcheck" in service:
            engine.wait_until_healthy(up[name], service)
    try_the_demo(engine, bare)
    try_the_work(engine, services, up)
    try_stopping(engine, bare, services, up)


def main(files: str, inspected: str) -> None:
    if os.getpid() != 1:
        sys.exit("This mounts and makes networks, so only scripts/try-image may start it.")
    engine = Engine(files, json.loads(Path(inspected).read_text())["OCIv1"]["config"])
    try:
        try_image(engine)
    except BaseException:
        for container in engine.containers:
            print(f"--- {container.name}\n{container.log[-2000:]}", file=sys.stderr)
        raise


if __name__ == "__main__":
    main(*sys.argv[1:])
