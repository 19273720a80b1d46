"""An ordinary Django project with Celery. The marked settings are for distq."""

import os

import distq

SECRET_KEY = "only-an-example"
INSTALLED_APPS = ["shop"]
CELERY_BROKER_URL = os.environ.get("BROKER_URL", "redis://localhost:6379/0")

INSTALLED_APPS += ["distq"]  # It has the commands distq_apply and distq_worker.
DISTQ = {
    "URL": os.environ.get("DISTQ_REDIS_URL", "redis://localhost:6379/0"),
    "LIMITS": [distq.throttle("each", per="customer", count=1)],
    "SETTINGS": distq.Settings(fair_by="customer"),
}
