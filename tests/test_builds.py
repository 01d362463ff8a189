"""Builds from a clean copy of the project: the packages, and the codecs under a sanitizer."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    products = shutil.ignore_patterns("*.so", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT / "src", folder / "src", ignore=products)
    for name in ("pyproject.toml", "setup.py", "MANIFEST.in", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    (folder / "examples").mkdir()
    for name in ("pipeline.yml", "shop.db", "warehouse.duckdb"):
        (folder / "examples" / name).touch()
    return folder


def test_the_codecs_raise_and_never_crash(checkout):
    flags = "-O0 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"
    build = os.environ | {"CC": "gcc", "CFLAGS": flags, "LDFLAGS": flags}
    call(sys.executable, "setup.py", "build_ext", "--inplace", "-j2", cwd=checkout, env=build)
    libraries = (
        call("gcc", f"-print-file-name={name}.so").strip() for name in ("libasan", "libstdc++")
    )
    sanitized = os.environ | {
        "LD_PRELOAD": " ".join(libraries),
        "ASAN_OPTIONS": "detect_leaks=0",
        "PYTHONMALLOC": "malloc",
        "ARROW_DEFAULT_MEMORY_POOL": "system",
        "PYTHONPATH": str(checkout / "src"),
    }
    module, *outcomes = call(
        sys.executable, ROOT / "tests/fuzz_codecs.py", 10_000, env=sanitized
    ).splitlines()
    assert module.startswith(str(checkout)) and b"__asan_report" in Path(module).read_bytes()
    # Each codec both accepted and refused some, so the mutations reach past the first check.
    assert len(outcomes) == 18


def test_it_installs_elsewhere_and_runs_the_main_job(checkout, tmp_path, postgres, mysql):
    # With no flag, `build` makes the sdist and then the wheel from it.
    call(sys.executable, "-m", "build", cwd=checkout, env=os.environ | {"CFLAGS": "-O0"})
    with tarfile.open(*(checkout / "dist").glob("*.tar.gz")) as sdist:
        examples = [Path(name).name for name in sdist.getnames() if "/examples/" in name]
    assert examples == ["pipeline.yml"]
    [package] = (checkout / "dist").glob("*.whl")
    environment = tmp_path / "environment"
    call(sys.executable, "-m", "venv", "--without-pip", environment)
    pip = (sys.executable, "-m", "pip", "--python", environment / "bin/python")
    call(*pip, "install", "--no-compile", "-c", ROOT / "constraints.txt", package)
    shutil.rmtree(checkout)
    for source, place in ((postgres, "w.duckdb"), (mysql, "lake")):
        source.fill("t", 1000, "x")
        output = call(
            environment / "bin/tablehaul", "copy", source.url, place, "--json", cwd=tmp_path
        )
        assert json.loads(output)["rows"] == 1000


def test_the_demo(tmp_path):
    shutil.copytree(ROOT / "examples/shop", tmp_path / "shop", ignore=shutil.ignore_patterns("*db"))
    call(sys.executable, tmp_path / "shop/make_shop.py")
    for _ in range(2):
        output = call(sys.executable, "-m", "tablehaul", "run", tmp_path / "shop/pipeline.yml")
        assert "4 tables loaded" in output
