import os
import subprocess
import sys

from tests.support import ROOT

FILES = {
    "test_listening.py": """
def test_named(): pytest.skip("no IPv6")
def test_another_reason(): pytest.skip("tired")
@pytest.mark.xfail
def test_expected_to_fail(): assert False
""",
    "test_other.py": """
@pytest.mark.skip("no IPv6")
def test_another_file(): pass
""",
    "test_whole.py": "pytest.importorskip('no_such_module')",
}


def test_under_ci_only_a_named_skip_passes_and_it_is_printed(tmp_path):
    (tmp_path / "pytest.ini").touch()
    (tmp_path / "tests").mkdir()
    for name, text in FILES.items():
        (tmp_path / "tests" / name).write_text(f"import pytest\n{text}")
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-pskips", "--continue-on-collection-errors"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(ROOT / "tests"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, "2 failed, 1 skipped, 2 errors" in done.stdout) == (1, True), done
    assert "on the machine.\n  tests/test_listening.py::test_named\n" in done.stdout
