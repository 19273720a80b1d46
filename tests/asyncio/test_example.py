import os
import signal
from urllib.request import ProxyHandler, Request, build_opener

from local_redis import free_port

import distq
from distq.queue.admin import Admin
from tests.support import ROOT, fetch, wait_for


def test_three_replicas_finish_the_work_though_one_is_killed(url, real, spawn):
    ports, queue = [free_port() for _ in range(3)], distq.SchedulingQueue(real, "sites")
    command = (
        "-m",
        "uvicorn",
        "--app-dir",
        ROOT / "examples/controller",
        "app:app",
        "--no-access-log",
    )
    environment = os.environ | {"DISTQ_REDIS_URL": url}
    replicas = [spawn(*command, f"--port={port}", env=environment) for port in ports]
    wait_for(lambda: all(fetch(port, "/metrics") for port in ports))
    for n in range(60):
        address = f"http://127.0.0.1:{ports[n % 3]}/sites/c{n % 7}/s{n}?version=20"
        build_opener(ProxyHandler({})).open(Request(address, method="PUT")).close()

    def is_frozen_with_leases():
        replicas[0].send_signal(signal.SIGSTOP)
        leased = Admin(queue._space).inspect(99)["keys"].get("leased", ())
        has_some = sum(key["holder"].endswith(f"/{replicas[0].pid}") for key in leased) > 3
        if not has_some:
            replicas[0].send_signal(signal.SIGCONT)
        return has_some

    wait_for(is_frozen_with_leases)
    replicas[0].kill()
    wait_for(lambda: not any(queue.stats().values()))
    assert real.hgetall("sites:deployed") == real.hgetall("sites:wanted")
    assert 'distq_lapsed_leases_total{queue="sites"} 0.0' not in fetch(ports[1], "/metrics")
    for replica in replicas[1:]:
        replica.terminate()
        replica.wait(30)
    assert not real.exists("distq:{queue:sites}:leader")
