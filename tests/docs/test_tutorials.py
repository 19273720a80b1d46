import os

import pytest
from local_kubernetes import what_is_missing

from tests.docs.following import follow
from tests.support import ROOT, program


@pytest.mark.usefixtures("server_url")
@pytest.mark.parametrize("page", ["api.md", "rq.md", "celery.md", "controller.md"])
def test_a_tutorial_works_as_written(page, tmp_path):
    follow(page, tmp_path, clone=str(ROOT))


@pytest.mark.usefixtures("server_url")
def test_the_hub_tutorial_works_as_written_and_its_hub_leaves_nothing(tmp_path):
    program("kubectl")
    if missing := what_is_missing():
        pytest.skip(missing)
    (temporary := tmp_path / "temporary").mkdir()
    places = {"HOME": tmp_path, "TMPDIR": temporary, "KUBECONFIG": os.devnull, "clone": ROOT}
    follow("hub.md", tmp_path, **{name: str(place) for name, place in places.items()})
    assert (list(temporary.iterdir()), (tmp_path / "kubeconfig").exists()) == ([], False)


@pytest.mark.parametrize("name", ["limits.py", "tasks.py", "backfill.py", "service.py"])
def test_the_api_tutorial_builds_the_example(name):
    assert (ROOT / "examples/api" / name).read_text() in (
        ROOT / "docs/tutorials/api.md"
    ).read_text()
