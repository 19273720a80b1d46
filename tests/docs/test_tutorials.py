"""The third tutorial needs an API server, so its test is in tests/bridges/kubernetes."""

import pytest

from tests.docs.following import follow


@pytest.mark.usefixtures("server_url")
@pytest.mark.parametrize("page", ["rq.md", "controller.md"])
def test_a_tutorial_works_as_written(page, tmp_path):
    follow(page, tmp_path)
