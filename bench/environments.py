"""An environment for each tool, under .bench/. Those of the peers are made once."""

import platform
import subprocess
import sys
from functools import cache
from pathlib import Path

_PROJECT = Path(__file__).parent.parent
FOLDER = _PROJECT / ".bench"

_PACKAGES = {
    "dlt": [
        "dlt[duckdb,postgres,sql-database,parquet,filesystem]==1.31.0",
        "connectorx==0.4.6",
        "pymysql",
    ],
    "duckdb": ["duckdb==1.5.5", "duckdb-extension-postgres-scanner==1.5.5", "tpchgen-cli==4.0.0"],
    "sling": [f"sling-linux-{'arm64' if platform.machine() == 'aarch64' else 'amd64'}==1.4.11"],
    "reladiff": ["reladiff==0.6.0", "psycopg2-binary"],
}


def program(environment: str, name: str = "python") -> str:
    folder, packages = FOLDER / environment, _PACKAGES[environment]
    stamp = folder / "installed"
    if not stamp.exists() or stamp.read_text() != " ".join(packages):
        _install(folder, packages)
        stamp.write_text(" ".join(packages))
    return str(folder / "bin" / name)


@cache
def tablehaul() -> Path:
    """Built and installed as a user's would be, without the tools for development."""
    pins = ["--constraint", str(_PROJECT / "constraints.txt")]
    _install(FOLDER / "tablehaul", [*pins, f"{_PROJECT}[delta,iceberg]"])
    return FOLDER / "tablehaul" / "bin" / "tablehaul"


def _install(folder: Path, arguments: list[str]) -> None:
    subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
    subprocess.run([folder / "bin" / "pip", "install", "--quiet", *arguments], check=True)
