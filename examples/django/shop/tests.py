"""Run these with `python manage.py test`. They need no server."""

from unittest import mock

import django_rq
import fakeredis
from django.core.management import call_command
from django.test import SimpleTestCase

import distq
from distq.testing import drain, using


class Customers(SimpleTestCase):
    def setUp(self):
        self.redis = fakeredis.FakeRedis(server=fakeredis.FakeServer())
        self.enterContext(mock.patch("redis.Redis.from_url", return_value=self.redis))
        self.enterContext(using(distq.ManualClock()))
        call_command("distq_apply", verbosity=0)

    def export(self, customer):
        return self.client.post(f"/customers/{customer}/exports")

    def test_the_free_plan_runs_ten_an_hour_and_an_upgrade_applies_at_once(self):
        self.assertEqual([self.export(1).status_code for _ in range(22)], [202] * 21 + [429])
        self.assertEqual(len(drain(self.redis)), 10)
        self.assertEqual(len(drain(self.redis, duration=3600)), 10)
        self.client.post("/customers/1/plan", {"plan": "team"})
        self.assertEqual(len(drain(self.redis)), 1)

    def test_a_burst_of_webhooks_causes_one_sync(self):
        for revision in "abc":
            self.client.post("/customers/1/webhook", {"revision": revision})
        self.assertEqual(drain(self.redis, duration=5), ["sync-1"])
        self.assertEqual(django_rq.get_queue().fetch_job("sync-1").return_value(), "synced to c")

    def test_support_pauses_one_customer(self):
        paused, other = (self.export(customer).json()["id"] for customer in (1, 2))
        page = self.client.post("/support/1", {"action": "pause"}).json()
        self.assertEqual(list(page), [f"Job/default/{paused}"])
        self.assertIn("has been paused since", page[f"Job/default/{paused}"])
        self.assertEqual(drain(self.redis), [other])
        self.client.post("/support/1", {"action": "resume"})
        self.assertEqual(drain(self.redis), [paused])
