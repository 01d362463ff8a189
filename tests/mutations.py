"""`make mutations`: faults that are put into a copy of the source must each fail some test."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
FAULTS = {
    "a value settles while transactions are open": (
        "engine/cursors.py",
        "(horizon.ordinary or horizon.highest) if is_vouched_for else horizon.safe",
        "horizon.highest",
        "tests/test_late_commits.py",
    ),
    "a window leaves out ties": (
        "connectors/sql/dialect.py",
        '(">=", window.low)',
        '(">", window.low)',
        "tests/test_cursors.py",
    ),
    "a commit ignores the state's version": (
        "connectors/sql/keyed_books.py",
        "if updated != 1:",
        "if False:",
        "tests/test_conformance.py::TestLoading::test_a_chunk_written_twice_counts_once",
    ),
    "an append compares nothing": (
        "connectors/sql/matching.py",
        "WHERE {RANK} <= {_SURPLUS}",
        "WHERE {_SIGN} = 1",
        "tests/test_model.py",
    ),
    "the MySQL encoder leaves backslashes": (
        "codecs/mysql_encoder.pyx",
        'if byte == c"\\\\" or',
        "if",
        "tests/test_mysql_types.py::test_both_ways_of_sending_rows",
    ),
    "PostgreSQL's dates are a day off": (
        "codecs/postgres_format.pxd",
        "10957",
        "10958",
        "tests/test_conformance.py::TestValues::test_random_schemas_and_rows",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_it_is_caught(tmp_path, fault):
    name, right, wrong, tests = FAULTS[fault]
    shutil.copytree(ROOT / "src", tmp_path / "src")
    file = tmp_path / "src/tablehaul" / name
    text = file.read_text()
    assert right in text
    file.write_text(text.replace(right, wrong))
    env = os.environ | {"PYTHONPATH": str(tmp_path / "src"), "CFLAGS": "-O0"}
    if file.suffix != ".py":
        shutil.copy(ROOT / "setup.py", tmp_path)
        build = [sys.executable, "setup.py", "build_ext", "--build-lib", "src", "--force", "-j2"]
        subprocess.run(build, cwd=tmp_path, env=env, check=True, capture_output=True)
    command = [sys.executable, "-m", "pytest", "--quiet", "--exitfirst", tests]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == pytest.ExitCode.TESTS_FAILED and "1 failed" in done.stdout
    print(done.stdout.splitlines()[-3])
