"""An ordinary django-rq project. The marked settings are for distq."""

import os

import distq

SECRET_KEY = "only-an-example"
ALLOWED_HOSTS = ["localhost"]
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", "django_rq"]
INSTALLED_APPS += ["distq"]  # It has the commands distq_worker and distq_apply.
ROOT_URLCONF = "shop.views"
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}

RQ_QUEUES = {
    "default": {
        "URL": os.environ.get("DISTQ_REDIS_URL", "redis://localhost:6379/0"),
        "DEFAULT_TIMEOUT": 300,
        "DISTQ": {"labels": {"app": "shop"}},  # Optional: what its throttles select by.
    }
}
RQ = {"QUEUE_CLASS": "distq.Queue"}  # This puts every job under the limits.
DISTQ = {"LIMITS": "shop.plans.LIMITS", "SETTINGS": distq.Settings(fair_by="customer")}
