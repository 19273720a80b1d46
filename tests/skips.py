"""Under CI a skipped test fails, unless it is named here. The named ones are printed at the end."""

from collections import defaultdict
from importlib.metadata import version
from typing import NamedTuple

import pytest


class Named(NamedTuple):
    tests: str
    """How their ids begin."""
    reason: str
    """A part of the reason that they give."""
    why: str
    only_with: tuple[str, str] | None = None
    """A package and its version."""

    def covers(self, report):
        is_in_force = not self.only_with or version(self.only_with[0]) == self.only_with[1]
        return (
            report.nodeid.startswith(self.tests) and self.reason in _reason(report) and is_in_force
        )


OLDEST_RQ, OLDEST_CELERY = ("rq", "2.6.0"), ("celery", "5.3.6")
NAMED = (
    Named("tests/bridges/real_hubs/", "", "The controllers must be built from upstream's source."),
    Named("tests/manifests/test_lint.py", "upstream's CRDs", "They are not in the repository."),
    Named("tests/test_listening.py", "no IPv6", "That depends on the machine."),
    Named("tests/test_chaos.py", "it needs root", "Only root can make network namespaces."),
    Named("tests/deploy/test_image.py", "may not make namespaces", "That depends on the machine."),
    Named("tests/redis/test_power_loss.py", "no WAITAOF", "Redis 8 runs it."),
    Named("tests/bridges/rq/", "this RQ", "The newest RQ runs them.", OLDEST_RQ),
    Named("tests/bridges/celery/", "this Celery", "The newest Celery runs them.", OLDEST_CELERY),
    Named(
        "tests/bridges/celery/", "could not import", "The newest Celery runs them.", OLDEST_CELERY
    ),
)


def _reason(report):
    return report.longrepr[2].removeprefix("Skipped: ")


def _named(report):
    return next((named for named in NAMED if named.covers(report)), None)


def _fail_unless_named(report):
    if report.skipped and (hasattr(report, "wasxfail") or not _named(report)):
        reason = vars(report).pop("wasxfail") if hasattr(report, "wasxfail") else _reason(report)
        report.outcome = "failed"
        report.longrepr = f"CI allows only the skips that tests/skips.py names: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_unless_named((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_unless_named((yield))


def pytest_terminal_summary(terminalreporter):
    skipped = defaultdict(list)
    for report in terminalreporter.stats.get("skipped", ()):
        skipped[f"Skipped ({_reason(report)}). {_named(report).why}"].append(report.nodeid)
    for heading, tests in sorted(skipped.items()):
        terminalreporter.line("\n  ".join([heading, *sorted(tests)]))
