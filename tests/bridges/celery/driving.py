"""A real app as the producer, and a worker that is stepped by hand on a manual clock."""

import secrets
from itertools import count

from celery import Celery

import distq.celery
from distq.bridges.celery.installation import Installation
from distq.bridges.celery.messages import MARK, Mark, Message
from distq.bridges.celery.requests import Ended, Heartbeat, Start, Sync

_numbers = count()


def work(*args):
    return args


def app_on(scheduler, **options):
    """Its broker is in memory, and its one task is `work`."""
    app = Celery(broker="memory://", set_as_current=False)
    distq.celery.install(app, scheduler.client, **options)
    Installation.on(app).space = scheduler.space
    app.conf.task_default_queue = "q"
    app.task(work, name="work", shared=False)
    on_broker(app)
    return app


def send(app, name=None, *args, eta=None, expires=None, retries=0, **own):
    timing = {"eta": eta, "expires": expires, "retries": retries}
    return app.tasks["work"].apply_async(args, task_id=name, distq=own or None, **timing)


def on_broker(app):
    """Take all the messages."""
    with app.connection_for_write() as connection:
        (queue := app.amqp.queues["q"](connection.default_channel)).declare()
        return list(iter(lambda: queue.get(no_ack=True), None))


class Worker:
    """It sends what a worker's parent and children would, and only when a test tells it to."""

    def __init__(self, scheduler, app, slots=1, can_stop=True, prefix="celery"):
        self.space, self.app, self.name = scheduler.space, app, secrets.token_hex(4)
        self.heartbeat, self.prefix = Heartbeat(slots, 30_000, can_stop), prefix
        self.published, self.bodies, self.runs, self.stops, self.dropped = [], {}, {}, [], []
        self.beat()

    def beat(self, is_idle=False, kept=()):
        self.heartbeat.is_idle = is_idle
        self._sync(heartbeat=self.heartbeat, takes_dropped=True, kept=kept)

    def take(self):
        """The marks of all that has been published."""
        own = [Mark.parse(message.headers[MARK]) for message in on_broker(self.app)]
        taken, self.published = own + self.published, []
        return taken

    def start(self, *marks, acks_late=False):
        """Returns the names of those that may run. By default, it tries all that is published."""
        names = []
        for mark in marks or self.take():
            run, name = str(next(_numbers)), mark.key.rpartition("/")[2]
            request = Start(mark.key, mark.uid, mark.epoch, self.name, run, acks_late)
            self.reply = self.space.send(request).data
            if not self.reply["is_stale"]:
                self.runs[name] = run
                names.append(name)
        return names

    def end(self, name, outcome="finished", error=None):
        self._sync(ends=[Ended(f"Job/default/{name}", self.runs[name], outcome, error)])

    def _sync(self, **fields):
        reply, blobs = self.space.send(Sync(self.name, self.prefix, ["q"], **fields))
        for key, uid, _ in reply.get("publish", ()):
            self.published.append(Mark(reply["epoch"], uid, key))
            self.bodies[key.rpartition("/")[2]] = Message.decode(blobs.pop(0)).body
        for why, _, stored in (entry.partition(b" ") for entry in blobs):
            self.dropped.append((why.decode(), Message.decode(stored).headers["id"]))
        self.stops += [errand["why"] for errand in reply.get("stop", ())]


def passing(clock, seconds, *workers, **options):
    """Let time pass while these keep their heartbeats."""
    for _ in range(round(seconds * 2)):
        clock.advance(0.5)
        for worker in workers:
            worker.beat(**options)
