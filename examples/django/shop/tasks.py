"""The project's jobs."""

import time

import django_rq


@django_rq.job
def make_invoice(order: int) -> str:
    client = django_rq.get_connection()
    client.rpush("invoices at once", client.incr("invoices in the making"))
    time.sleep(0.1)
    client.decr("invoices in the making")
    return f"invoice {order}"


def send_mail(order: int) -> str:
    return f"mail {order}"


def export(customer: int) -> str:
    return f"export for {customer}"


def sync(revision: str) -> str:
    return f"synced to {revision}"
