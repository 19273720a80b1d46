"""The hub's tutorial needs an API server, so its test is in tests/bridges/kubernetes."""

import pytest

from tests.docs.following import follow
from tests.support import ROOT


@pytest.mark.usefixtures("server_url")
@pytest.mark.parametrize("page", ["api.md", "rq.md", "celery.md", "controller.md"])
def test_a_tutorial_works_as_written(page, tmp_path):
    follow(page, tmp_path, clone=str(ROOT))


@pytest.mark.parametrize("name", ["limits.py", "tasks.py", "backfill.py", "service.py"])
def test_the_api_tutorial_builds_the_example(name):
    assert (ROOT / "examples/api" / name).read_text() in (
        ROOT / "docs/tutorials/api.md"
    ).read_text()
