import re

import pytest
import yaml

import distq
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [
        pytest.param(text, id=page.name)
        for page in PAGES
        for text in pattern.findall(page.read_text())
    ]


@pytest.mark.parametrize("code", blocks("python"))
def test_the_python_examples_run(code, monkeypatch):
    monkeypatch.chdir(ROOT)
    exec(code, {})


@pytest.mark.parametrize("text", blocks("yaml"))
def test_the_manifests_are_read(text, caplog):
    distq.simulate(list(yaml.safe_load_all(text)))
    assert caplog.text == ""


def test_the_readme_shows_real_output(cli):
    shown = re.search(r"```text\n(.*?)```", PAGES[0].read_text(), re.DOTALL)[1]
    real = [line.split() for line in cli("run", ROOT / "examples").stdout.splitlines()]
    assert all(line.split() in real for line in shown.splitlines() if line != "...")


def test_the_tests_that_the_guarantees_name_exist():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/reference/guarantees.md").read_text()))
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert named - set(re.findall(r"def (test_\w+)", tests)) == set()
