"""Every error that distq raises on purpose."""

from datetime import timedelta

from distq.text import printable


class DistqError(Exception):
    """The root of distq's errors. Trouble with the connection stays redis-py's own."""

    def __init__(self, *args: object) -> None:
        # A message may quote a manifest, and ends up in terminals and logs.
        super().__init__(*(printable(each) if isinstance(each, str) else each for each in args))


class InputError(DistqError, ValueError):
    """A file, manifest or argument was refused. Nothing was stored: fix it and try again."""


class Throttled(DistqError):
    """A permit was not given within its time-out. The message says what was in its way."""

    def __init__(self, message: str, retry_after: int | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        """Whole seconds until a rate has room, or None if that depends on when other work ends."""


class NeverFits(Throttled, InputError):
    """A permit asks for more than a limit ever allows."""


class BacklogFull(Throttled):
    """As many tasks wait as a ``max_waiting`` allows. Nothing was stored: try again later."""


class BackOff(DistqError):
    """Raise it in a job or a permit, and nothing starts under ``throttle`` for so many seconds.

    Without a name, that goes for all of its rates. A job is held again in its place, and uses no
    retry.
    """

    def __init__(self, seconds: float | timedelta, throttle: str | None = None) -> None:
        length = seconds.total_seconds() if isinstance(seconds, timedelta) else seconds
        if not (isinstance(length, int | float) and 0 <= length <= 366 * 86400):
            raise InputError(f"a back-off is a number of seconds up to a year, not {seconds!r:.60}")
        if not (throttle is None or (isinstance(throttle, str) and throttle)):
            raise InputError(f"throttle must be the name of one, not {throttle!r:.60}")
        super().__init__(length, throttle)
        self.seconds, self.throttle = length, throttle
        self.has_closed = False

    def __str__(self) -> str:
        return f"{self.throttle or 'its rates'} must back off for {self.seconds:g} s"


class NotFound(DistqError, LookupError):
    """No such object is stored. A key is ``Kind/namespace/name`` or ``Kind/name``."""


class FormatError(DistqError):
    """Redis holds data from a newer distq, so upgrade this process. Or it holds an older distq's,
    and refuses the writes that would migrate it. The call changed nothing.
    """


class LeaseLost(DistqError):
    """The lease has ended, and the key may be with another worker. Drop the item."""


class QueueClosed(DistqError):
    """This handle was closed. Other handles of the same queue carry on."""
