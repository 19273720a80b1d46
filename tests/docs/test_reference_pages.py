"""The reference says what the code has, no more and no less."""

import dataclasses
import re

import msgspec
import pytest
import reference_pages

import distq
from chaos_run.switches import SWITCHES
from distq.model.settings import SettingsSpec
from distq.redis.connection import OWN_OPTIONS
from distq.redis.keyspace import FORMAT
from tests.support import ROOT

SOURCE = "".join(path.read_text() for path in (ROOT / "distq").rglob("*.py"))


def page(name):
    return (ROOT / "docs" / name).read_text()


@pytest.mark.parametrize("name", ["python.md", "commands.md"])
def test_a_page_that_is_made_from_the_code_is_current_and_describes_everything(name):
    text = reference_pages.pages()[reference_pages.FOLDER / name]
    assert page(f"reference/{name}") == text, "run scripts/reference"
    assert re.findall(r".*\| +\|$", text, re.MULTILINE) == []


def test_every_public_name_is_described():
    public = [*distq.__all__, *(f"testing.{name}" for name in distq.testing.__all__)]
    public += [f"celery.{name}" for name in distq.celery.__all__]
    assert sorted(re.findall(r"### (\S+)", page("reference/python.md"))) == sorted(public)


def test_every_setting_is_listed_with_its_three_names_and_its_default():
    rows = re.findall(r"^\|" + r" `([^`]+)` \|" * 4, page("reference/settings.md"), re.MULTILINE)
    in_manifests = {field.name: field.encode_name for field in msgspec.structs.fields(SettingsSpec)}
    assert {(name, encoded, default) for name, encoded, _, default in rows} == {
        (field.name, in_manifests[field.name], repr(field.default))
        for field in dataclasses.fields(distq.Settings)
    }
    assert [row[2] for row in rows if f"`{row[2]}" not in page("reference/commands.md")] == []


def test_every_annotation_and_environment_variable_is_listed():
    pattern = r"(distq/[a-z-]*[a-z]|DISTQ_[A-Z_]+)"
    in_code = set(re.findall(f'"{pattern}"', SOURCE))
    listed = set(re.findall(f"`{pattern}`", page("reference/settings.md")))
    assert listed == in_code - {"DISTQ_FORMAT"}  # That is an error's code.


def test_every_option_of_a_url_and_every_format_is_listed():
    assert set(re.findall(r"\| `(\w+)=\w+` \|", page("guides/redis.md"))) == set(OWN_OPTIONS)
    formats = re.findall(r"^\| (\d+) \|", page("guides/upgrading.md"), re.MULTILINE)
    fixtures = sorted(path.name[0] for path in (ROOT / "tests/store/formats").glob("*.json.gz"))
    assert formats == [str(n) for n in range(1, FORMAT + 1)]
    assert fixtures == formats


def test_every_check_of_the_chaos_run_is_listed_with_its_switch():
    rows = re.findall(r"^\| `(\w+)` \|.*\| (`.*`) \|$", page("internals/chaos.md"), re.MULTILINE)
    listed = {(check, name.strip("`")) for check, names in rows for name in names.split(", ")}
    assert listed == {(switch.check, name) for name, switch in SWITCHES.items()}
