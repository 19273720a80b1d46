"""The project's pages."""

import django_rq
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.urls import path

from shop import customers, tasks


def place_order(request: HttpRequest, order: int) -> HttpResponse:
    with transaction.atomic():  # The jobs are enqueued only if this commits.
        tasks.make_invoice.delay(order, job_id=f"invoice-{order}")
        django_rq.enqueue(
            tasks.send_mail, order, job_id=f"mail-{order}", depends_on=f"invoice-{order}"
        )
        if request.POST.get("card") == "declined":
            transaction.set_rollback(True)
            return HttpResponse(status=402)
    return HttpResponse(status=201)


urlpatterns = [
    path("orders/<int:order>", place_order),
    path("customers/<int:customer>/plan", customers.change_plan),
    path("customers/<int:customer>/exports", customers.export),
    path("customers/<int:customer>/webhook", customers.webhook),
    path("support/<int:customer>", customers.support),
]
