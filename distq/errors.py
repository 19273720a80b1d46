"""Every error that distq raises on purpose."""

from distq.text import printable


class DistqError(Exception):
    """The root of distq's errors. Trouble with the connection stays redis-py's own."""

    def __init__(self, *args: object) -> None:
        # A message may quote a manifest, and ends up in terminals and logs.
        super().__init__(*(printable(each) if isinstance(each, str) else each for each in args))


class InputError(DistqError, ValueError):
    """A file, manifest or argument was refused. Nothing was stored: fix it and try again."""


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
