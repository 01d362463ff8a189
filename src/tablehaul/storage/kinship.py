"""What a file's name says about its being a copy, or a version, of another."""

import re
from posixpath import basename, dirname, join

_COPY = "copy|kopie|copie|copia"
_BACKUP = "backup|bak|bkp|old|orig|original|prev|previous"
_REVISION = r"final|draft|fixed|corrected|edited|revised|updated|new|(?:v|rev|version) ?\d+"
_DOWNLOAD = r" ?\(\d{1,2}\)"
_EXTENSIONS = r"(?=(\.\w+)*$)"


def _suffix(words: str) -> str:
    """With any number or date after it."""
    return rf"( - |[ ._-])({words})([ _-]?\d[\d_-]*| \(\d+\))?"


_PREFIX = rf"^(({_COPY})( \(\d+\))? (of|von|de|di) |(backup|bak|bkp|old)[ _-])"
_SPARE = rf"{_suffix(f'{_COPY}|{_BACKUP}')}| \([^()]*conflicted copy[^()]*\)"
_SEQUEL = rf"{_suffix(_REVISION)}|{_DOWNLOAD}"

_SPARE_MARK = re.compile(rf"(?i){_PREFIX}|({_SPARE}){_EXTENSIONS}")
_SEQUEL_MARK = re.compile(rf"(?i)({_SEQUEL}){_EXTENSIONS}")
_ANY_MARK = re.compile(rf"(?i){_PREFIX}|({_SPARE}|{_SEQUEL}){{1,4}}{_EXTENSIONS}")
_EARLIER = re.compile(r"(?i)(?<![a-z])(old|prev|previous)(?![a-z])")
_ARCHIVES = "archive[ds]?|backups?|bak|done|old|processed|loaded"
_ARCHIVE = re.compile(rf"(?i){_ARCHIVES}")
_HAS_ARCHIVE = re.compile(rf"(?i)(?<![a-z])({_ARCHIVES}|history|{_COPY})(?![a-z])")


def is_spare(path: str) -> bool:
    """Such as a_backup.csv or `Copy of a.csv`."""
    return _SPARE_MARK.search(basename(path)) is not None


def is_put_away(path: str) -> bool:
    """Such as a_old.csv or archive/a.csv, which may be an earlier export with rows of its own."""
    return is_archived(path) or _EARLIER.search(basename(path)) is not None


def is_sequel(path: str) -> bool:
    """Such as a_v2.csv or `a (1).csv`."""
    return _SEQUEL_MARK.search(basename(path)) is not None


def is_archived(path: str) -> bool:
    return _HAS_ARCHIVE.search(dirname(path)) is not None


def without_marks(path: str) -> str:
    """The same for a.csv, and for its spares and sequels."""
    return join(dirname(path), _ANY_MARK.sub("", basename(path)))


def originals_of(path: str) -> list[str]:
    """Such as a.csv, for `a (1).csv`, a_v2.csv or archive/a.csv."""
    *folders, name = path.split("/")
    archives = [at for at, folder in enumerate(folders) if _ARCHIVE.fullmatch(folder)]
    places = [folders[:at] + below for at in archives for below in ([], folders[at + 1 :])]
    found = (
        "/".join([*place, each])
        for place in (*places, folders)
        for each in (name, without_marks(name))
    )
    return [original for original in dict.fromkeys(found) if original != path]


def shorter_names(stem: str) -> list[str]:
    """Those that words were added to, such as `sales` for sales_eu or `2025 sales`."""
    name = basename(stem)
    starts = [name[: cut.start()] for cut in re.finditer(r"(?<=[^\W\d_])\d|[ ._(-]", name)]
    ends = [name[cut.end() :] for cut in re.finditer(r"[ ._-]", name)]
    return [join(dirname(stem), each) for each in (*starts, *ends) if each]
