import re

import pytest
import yaml

import distq
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
OTHERS = [ROOT / name for name in ("CHANGELOG.md", "CONTRIBUTING.md", "tests/reference/README.md")]


def blocks(language):
    pattern = re.compile(rf"^```{language}\n(.*?)^```", re.MULTILINE | re.DOTALL)
    return [
        pytest.param(text, id=page.name)
        for page in PAGES
        if page.parent.name != "tutorials"  # Those are followed step by step.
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


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    for target in re.findall(r"\]\(([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES + OTHERS, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    broken = [
        (path, anchor)
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {path for path, _ in links(PAGES[0])} == set()


def test_the_tests_that_the_guarantees_name_exist():
    named = set(re.findall(r"`(test_\w+)`", (ROOT / "docs/reference/guarantees.md").read_text()))
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert named - set(re.findall(r"def (test_\w+)", tests)) == set()
