"""Errors and notes, as one safe line each on standard error."""

from __future__ import annotations

import json
import logging
import sys
from datetime import UTC, datetime
from typing import Any

import click

from distq.cli.first_process import fork_if_first
from distq.errors import DistqError, InputError
from distq.text import printable


class Failure(click.ClickException):
    def __init__(self, message: str, exit_code: int = 1) -> None:
        super().__init__(printable(message))
        self.exit_code = exit_code  # type: ignore[misc]


def fail_on_warnings(besides: int = 0) -> None:
    """``besides`` counts those that were not logged."""
    if count := click.get_current_context().obj.warnings + besides:
        raise Failure(
            f"--strict allows no warning, and there {'is' if count == 1 else 'are'} {count}"
        )


class Group(click.Group):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        fork_if_first()
        return super().__call__(*arguments, **options)

    def invoke(self, ctx: click.Context) -> Any:
        logger, notes = logging.getLogger("distq"), Notes()
        logger.addHandler(notes)
        ctx.obj = notes
        try:
            return super().invoke(ctx)
        except DistqError as error:
            raise Failure(str(error), 2 if isinstance(error, InputError) else 1) from None
        except UnicodeEncodeError:
            raise Failure("an argument or the output is not valid text in this locale", 2) from None
        except Exception as error:
            outage = sys.modules.get("distq.redis.outage")
            if outage is not None and isinstance(error, outage.FAILURES):
                raise Failure(f"Redis: {error}") from None
            raise
        finally:
            logger.removeHandler(notes)
            logger.setLevel(logging.NOTSET)


class Notes(logging.Handler):
    """Plain notes for a command, and a log with times for a process that logs at INFO."""

    as_json = False
    warnings = 0

    def emit(self, record: logging.LogRecord) -> None:
        is_note = hasattr(record, "is_note")
        self.warnings += not is_note
        if self.as_json:
            time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
            fields = {
                "time": time,
                "level": record.levelname.lower(),
                "message": record.getMessage(),
            }
            if record.exc_info:
                fields["exception"] = logging.Formatter().formatException(record.exc_info)
            click.echo(json.dumps(fields), err=True)
            return
        text, formatter = printable(record.getMessage()), logging.Formatter()
        if not logging.getLogger("distq").isEnabledFor(logging.INFO):
            click.echo(f"{'Note' if is_note else 'Warning'}: {text}", err=True)
            return
        click.echo(f"{formatter.formatTime(record)} {record.levelname} {text}", err=True)
        if record.exc_info:
            for line in formatter.formatException(record.exc_info).splitlines():
                click.echo(f"  {printable(line)}", err=True)
