"""The example project, with django-rq's own workers."""

import inspect
import os
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest
import rq
import rq.cron

import distq
from tests.support import ROOT, wait_for

pytestmark = pytest.mark.skipif(not find_spec("django_rq"), reason="django-rq is not installed")

ORDERS = """
from django.test import Client
for order, card in enumerate(["good"] * 5 + ["declined"]):
    Client(SERVER_NAME="localhost").post(f"/orders/{order}", {"card": card})
import django_rq
print(len(django_rq.get_queue()))
"""


def test_jobs_that_know_nothing_of_distq_come_under_its_limits(url, real, spawn):
    project = ROOT / "examples/django"
    options = {"cwd": project, "env": os.environ | {"DISTQ_REDIS_URL": url}}
    distq.apply(real, [distq.throttle("shop", selector={"app": "shop"}, count=1)])
    command = [sys.executable, "manage.py", "shell", "--verbosity=0", "-c", ORDERS]
    assert subprocess.check_output(command, text=True, **options).strip() == "5"
    assert rq.Queue("default", real).count == 1

    spawn("-m", "distq", "worker", "--redis", url)
    for _ in range(2):
        spawn("manage.py", "rqworker", "--with-scheduler", stdout=subprocess.DEVNULL, **options)
    finished = rq.Queue("default", real).finished_job_registry
    wait_for(lambda: finished.count == 10)
    mail = rq.job.Job.fetch("mail-4", real)
    assert (mail.return_value(), mail.timeout, real.exists("rq:job:invoice-5")) == (
        "mail 4",
        300,
        0,
    )
    assert real.lrange("invoices at once", 0, -1) == [b"1"] * 5


def manage_py(*arguments, **environment):
    options = {"cwd": ROOT / "examples/django", "env": os.environ | environment, "text": True}
    return subprocess.run([sys.executable, "manage.py", *arguments], capture_output=True, **options)


def test_the_projects_own_tests_pass():
    assert re.search(r"Ran 3 tests.*OK", (said := manage_py("test").stderr), re.DOTALL), said


def test_django_does_not_take_distqs_migrations_for_its_own():
    assert (migrated := manage_py("migrate")).returncode == 0, migrated.stderr


ONE_TRANSACTION = """
import distq, django_rq
from django.db import transaction
for count in (4, 3):
    try:
        with transaction.atomic(), distq.labels(customer=count):
            for _ in range(count):
                django_rq.enqueue("os.getpid")
            print("commits")
    except distq.BacklogFull:
        print("refused")
"""


def test_a_transactions_own_jobs_fill_the_backlog_before_it_commits(real, url):
    distq.apply(real, [distq.throttle("each", per="customer", count=0, max_waiting=3)])
    ran = manage_py("shell", "--verbosity=0", "-c", ONE_TRANSACTION, DISTQ_REDIS_URL=url)
    assert (ran.stdout.split(), len(distq.Queue("default", real))) == (["refused", "commits"], 3)


def test_its_worker_applies_the_setting_at_its_start_and_after_a_loss(real, manage):
    manage("distq_worker")
    for _ in range(2):
        wait_for(lambda: real.hexists("distq:{partition:default}:limits", "Throttle/default/each"))
        wait_for(lambda: real.exists("distq:{partition:default}:leader"))
        real.flushall()


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("DISTQ = {'LIMIT': []}", "distq.E001.*Did you mean LIMITS"),
        ("DISTQ = {'LIMITS': [{'kind': 'Throttle'}]}", "distq.E001.*apiVersion"),
        ("RQ = {}", "distq.W001.*under no limit"),
    ],
)
def test_the_system_check_names_a_mistake(tmp_path, change, said):
    (tmp_path / "changed.py").write_text(f"from shop.settings import *\n{change}")
    checked = manage_py("check", "--settings=changed", f"--pythonpath={tmp_path}")
    assert re.search(said, checked.stderr), checked.stderr


@pytest.fixture
def manage(url, real, spawn):
    """Starts a command of the project. Its jobs are held until the throttle `shop` is deleted."""
    distq.apply(real, [distq.throttle("shop", selector={"app": "shop"}, count=0)])
    options = {"cwd": ROOT / "examples/django", "env": os.environ | {"DISTQ_REDIS_URL": url}}
    return lambda *arguments: spawn("manage.py", *arguments, stdout=subprocess.DEVNULL, **options)


def held(real):
    queue = distq.Queue("default", real)
    return [job.get_status() for job in wait_for(lambda: queue.jobs)]


@pytest.mark.skipif(
    "job_timeout" not in inspect.signature(rq.cron.register).parameters,
    reason="django-rq's rqcron cannot load a file with this RQ, with distq or without",
)
def test_rqcron_goes_under_the_quota(real, manage, tmp_path):
    config = tmp_path / "periodic.py"
    config.write_text("import os, rq.cron\nrq.cron.register(os.getpid, 'default', interval=600)")
    manage("rqcron", str(config))
    assert held(real) == ["created"]


@pytest.mark.skipif(not find_spec("rq_scheduler"), reason="rq-scheduler is not installed")
def test_rqscheduler_goes_under_the_quota(real, manage):
    code = (
        "import datetime as d, django_rq as q; q.get_scheduler().enqueue_in(d.timedelta(), 'a.b')"
    )
    assert manage("shell", "-c", code).wait() == 0
    manage("rqscheduler", "--interval=1")
    assert held(real) == ["created"]


@pytest.mark.parametrize(
    "command",
    [
        ["rqworker", "--worker-class=rq.SpawnWorker"],
        ["rqworker", "--worker-class=rq.SimpleWorker"],
        ["rqworker-pool", "default", "--num-workers=1"],
    ],
)
def test_each_kind_of_worker_runs_what_rqenqueue_has_enqueued(real, manage, command):
    assert manage("rqenqueue", "os.getpid").wait() == 0
    assert held(real) == ["created"]
    distq.delete(real, "Throttle/default/shop")
    manage(*command)
    wait_for(lambda: rq.Queue("default", real).finished_job_registry.count == 1)
