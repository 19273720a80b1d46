"""The pages for customers and for support. A real project would check who is asking."""

import django_rq
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.views.decorators.http import require_POST

import distq
from shop import tasks
from shop.plans import PLANS


@require_POST
def change_plan(request: HttpRequest, customer: int) -> HttpResponse:
    if (plan := PLANS.get(request.POST.get("plan", ""))) is None:
        raise Http404("There is no such plan.")
    distq.apply(django_rq.get_connection(), [distq.tenant("customer", customer, **plan)])
    return HttpResponse(status=204)


@require_POST
def export(request: HttpRequest, customer: int) -> HttpResponse:
    try:
        with distq.labels(customer=customer):
            job = django_rq.enqueue(tasks.export, customer)
    except distq.BacklogFull:
        return HttpResponse("Too many of your exports are waiting.", status=429)
    return JsonResponse({"id": job.id}, status=202)


@require_POST
def webhook(request: HttpRequest, customer: int) -> HttpResponse:
    """A burst of changes causes one sync, which has the last of them."""
    own = {"labels": {"customer": customer}, "debounce": 5}
    revision = request.POST["revision"]
    django_rq.enqueue(tasks.sync, revision, job_id=f"sync-{customer}", meta={"distq": own})
    return HttpResponse(status=202)


def support(request: HttpRequest, customer: int) -> HttpResponse:
    """It says why each of the customer's jobs waits. A POST pauses or resumes them."""
    client, selector = django_rq.get_connection(), {"customer": customer}
    if action := {"pause": distq.pause, "resume": distq.resume}.get(request.POST.get("action")):
        action(client, selector)
    workloads = distq.status(client, selector=selector).to_dict()["workloads"]
    return JsonResponse({key: each["message"] or each["state"] for key, each in workloads.items()})
