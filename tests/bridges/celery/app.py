"""The application that the tests' Celery workers run. Its tasks record what really happens."""

import json
import os
import signal
import time
from contextlib import contextmanager

import redis
from celery import Celery, signals
from celery.exceptions import Reject
from kombu import Exchange, Queue

import distq
import distq.celery
from distq.model.labels import in_context


def make_app(redis_url, broker, queue, install=None, is_quorum=False, **conf):
    app = Celery("shop", broker=broker, backend=redis_url, set_as_current=False)
    distq.celery.install(app, **{"redis_url": redis_url} | (install or {}))
    topics = Exchange(f"{queue}-topics", "topic")
    queues = [Queue(queue, routing_key=queue), Queue(f"{queue}-mail", topics, "mail.#")]
    if is_quorum:
        queues = [Queue(queue, topics, queue, queue_arguments={"x-queue-type": "quorum"})]
    app.conf.update(
        task_default_queue=queue,
        task_queues=queues,
        accept_content=["json", "pickle"],
        worker_lost_wait=0.5,
        **conf,
    )
    client = redis.Redis.from_url(redis_url)

    def note(what, name):
        client.rpush(what, name)

    @contextmanager
    def recorded(name):
        client.hset("pids", name, os.getpid())
        client.hset("times", name, time.time())
        note("started", name)
        yield
        note("ended", name)

    def task(function=None, **options):
        def register(function):
            return app.task(name=function.__name__, bind=True, shared=False, **options)(function)

        return register(function) if function else register

    def wait(name):
        with recorded(name):
            while not client.blpop([f"end:{name}"], 1):
                pass

    @task
    def add(self, *numbers):
        return sum(sum(n) if isinstance(n, list) else n for n in numbers)

    @task
    def run(self, name):
        with recorded(name):
            return name

    @task
    def block(self, name):
        wait(name)

    @task(acks_late=True, reject_on_worker_lost=True)
    def block_late(self, name):
        wait(name)

    @task
    def block_deafly(self, name):
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        wait(name)

    @task(distq={"labels": {"api": "llm"}})
    def call_api(self, name):
        wait(name)

    @task(rate_limit="2/s")
    def limited(self, name):
        with recorded(name):
            pass

    @task
    def labels(self, *_):
        return dict(in_context.get())

    @task
    def fan_out(self, *names):
        for name in names:
            block.delay(name)

    @task
    def describe(self, value):
        info, headers = self.request.delivery_info, self.request.headers
        return [repr(value), info["routing_key"], info["priority"], headers["trace"]]

    @task(autoretry_for=(Exception,), max_retries=2, default_retry_delay=0)
    def fail(self, name, times):
        note("started", name)
        if client.incr(f"tries:{name}") <= times:
            raise ValueError(f"{name} is broken")
        return self.request.retries

    @task(autoretry_for=(Exception,), max_retries=0)
    def meet_a_429(self, name):
        with recorded(f"{name}{(tries := client.incr(f'tries:{name}'))}"):
            if tries == 1:
                raise distq.BackOff(1)
        return self.request.retries

    @task(acks_late=True)
    def reject_once(self):
        if not self.request.delivery_info["redelivered"]:
            raise Reject(requeue=True)
        return "again"

    @task
    def spend(self, name, tokens):
        with recorded(name):
            distq.settle({"tokens": tokens})
            return distq.assigned()

    @task
    def take_a_permit(self):
        with distq.permit(client, timeout=20):
            return "permitted"

    return app


if settings := os.environ.get("SHOP"):
    app = make_app(**json.loads(settings))
    _client = redis.Redis.from_url(app.conf.result_backend)

    @signals.worker_ready.connect
    def note_ready(sender, **_):
        _client.rpush("ready", sender.hostname)

    @signals.task_received.connect
    def note_received(request, **_):
        _client.rpush("received", request.id)

    @signals.task_prerun.connect
    def note_prerun(task_id, **_):
        _client.rpush("prerun", task_id)

    @signals.task_revoked.connect
    def note_revoked(request, expired, **_):
        _client.rpush("revoked", f"{request.id} {expired}")
