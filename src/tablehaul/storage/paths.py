"""Checks on the paths of local files and databases."""

from os import W_OK, access
from pathlib import Path

from tablehaul.errors import ConnectorError, did_you_mean, file_errors


def require_file(path: Path) -> Path:
    if not path.is_file():
        beside = [other.name for other in path.parent.glob("*")]
        raise ConnectorError(f"there is no file {path}.{did_you_mean(path.name, beside)}")
    return path


def require_writable(path: Path) -> None:
    nearest = next(place for place in (path, *path.parents) if place.exists())
    if not access(nearest, W_OK):
        raise ConnectorError(f"{nearest} is not writable by this user")
    if nearest != path and not nearest.is_dir():
        raise ConnectorError(f"{nearest} is a file, so {path} cannot be made")


def make_room_for(path: Path) -> Path:
    with file_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    return path


def file_identity(path: Path) -> frozenset[str]:
    """The same for every path to one file."""
    if not path.exists():
        return frozenset()
    status = path.stat()
    return frozenset({f"file:{status.st_dev}:{status.st_ino}"})
