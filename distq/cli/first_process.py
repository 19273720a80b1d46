"""Let signals end distq in a container.

Linux gives a container's first process no signal that it has no handler for. So that process would
ignore SIGTERM while it starts, and the signal by which a worker ends a runaway cycle.
"""

from __future__ import annotations

import os
import signal
import sys

_FROM_A_TERMINAL = 0x80  # SI_KERNEL. A terminal signals the child as well.


def fork_if_first() -> None:
    """Go on in a child. The first process passes signals on, reaps orphans, and ends as it does."""
    if sys.platform != "linux" or os.getpid() != 1:
        return
    taken = {signal.SIGCHLD, signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, taken)
    if (child := os.fork()) == 0:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return
    while True:
        received = signal.sigwaitinfo(taken)
        if received.si_signo != signal.SIGCHLD and received.si_code != _FROM_A_TERMINAL:
            os.kill(child, received.si_signo)
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child:
                status = os.waitstatus_to_exitcode(ended[1])
                os._exit(status if status >= 0 else 128 - status)
