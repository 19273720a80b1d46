"""The project's Celery app."""

import os

from celery import Celery
from django.conf import settings

import distq.celery

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
app = Celery("shop")
app.config_from_object("django.conf:settings", namespace="CELERY")
app.autodiscover_tasks()
distq.celery.install(app, settings.DISTQ["URL"])  # This is for distq.
