"""The project's tasks, which know nothing of distq."""

import time
from pathlib import Path

from celery import shared_task


@shared_task
def export(customer: str, month: int) -> None:
    with Path("exports.txt").open("a") as file:
        print(customer, month, file=file)
    time.sleep(1)


@shared_task
def backfill(customer: str) -> None:
    for month in range(60):
        export.delay(customer, month)
