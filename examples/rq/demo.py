"""Two teams share two pools of stock RQ workers. Needs distq installed, and redis-server on PATH.

Run it with: python examples/rq/demo.py
"""

import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import redis
import tasks

import distq

GPU = "nvidia.com/gpu"


def use_distq(client: redis.Redis) -> None:
    distq.apply(
        client,
        [
            distq.pool("paris", labels={"region": "eu"}, capacity={GPU: 4}, slots=2),
            distq.pool("ohio", labels={"region": "us"}, capacity={GPU: 2}, slots=1),
            distq.throttle("team-a", selector={"team": "a"}, requests={GPU: 2}),
        ],
    )
    jobs = [
        distq.submit(
            client,
            tasks.train,
            args=[f"{team}{number}"],
            job_id=f"{team}{number}",
            requests={GPU: 2},
            labels={"team": team},
            pool_selector="region=eu" if team == "a" else None,
        )
        for team in "ab"
        for number in range(4)
    ]
    print("Team a may use 2 GPUs at a time, in the EU. Team b takes what is left.")
    running, give_up = list(jobs), time.monotonic() + 60
    while running:
        for job in [job for job in running if job.is_finished]:
            job.refresh()
            print(f"  {job.started_at:%T.%f} {job.origin:5} {job.return_value()}")
            running.remove(job)
        if time.monotonic() > give_up:
            sys.exit(f"Gave up waiting: {distq.status(client).to_dict()}")
        time.sleep(0.05)
    print(f"All {len(jobs)} jobs finished.")


def main() -> None:
    if shutil.which("redis-server") is None:
        sys.exit("This example needs redis-server on PATH.")
    with ExitStack() as stack:

        def start(*command: str) -> None:
            process = subprocess.Popen(
                command, cwd=Path(__file__).parent, stdout=subprocess.DEVNULL
            )
            stack.enter_context(process)
            stack.callback(process.kill)  # All is done by then, and nothing here is worth keeping.

        socket = Path(stack.enter_context(tempfile.TemporaryDirectory()), "redis.sock")
        url = f"unix://{socket}"
        start("redis-server", "--port", "0", "--unixsocket", str(socket), "--save", "")
        while not socket.exists():
            time.sleep(0.01)
        start(sys.executable, "-m", "distq", "worker", "--redis", url)
        for queue in ("paris", "paris", "ohio"):
            start(sys.executable, "-m", "rq.cli", "worker", queue, "--url", url)
        use_distq(redis.Redis.from_url(url))


if __name__ == "__main__":
    main()
