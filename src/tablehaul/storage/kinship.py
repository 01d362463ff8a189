"""What a file's name says about its being a copy, or a version, of another."""

import re

_COPY = "copy|kopie|copie|copia"
_BACKUP = "backup|bak|bkp|old|orig|original|prev|previous"
_REVISION = r"final|draft|fixed|corrected|edited|revised|(?:v|rev|version) ?\d+"
_EXTENSIONS = r"(?=(\.\w+)*$)"


def _suffix(words: str) -> str:
    """With any number or date after it."""
    return rf"( - |[ ._-])({words})([ _-]?\d[\d_-]*| \(\d+\))?"


_COPY_OF = rf"^({_COPY})( \(\d+\))? (of|von|de|di) "
_CONFLICT = r" \([^()]*conflicted copy[^()]*\)"
_DOWNLOAD = r" ?\(\d{1,2}\)"
_WORDS = rf"{_suffix(f'{_COPY}|{_BACKUP}|{_REVISION}')}|{_CONFLICT}"

DOWNLOAD = re.compile(_DOWNLOAD + _EXTENSIONS)
BACKUP = re.compile(rf"(?i){_suffix(_BACKUP)}{_EXTENSIONS}")
COPY = re.compile(rf"(?i){_COPY_OF}|({_suffix(_COPY)}|{_CONFLICT}){_EXTENSIONS}")
_ANY_WORD = re.compile(rf"(?i){_COPY_OF}|({_WORDS}){{1,4}}{_EXTENSIONS}")
_ANY_MARK = re.compile(rf"(?i){_COPY_OF}|({_WORDS}|{_DOWNLOAD}){{1,4}}{_EXTENSIONS}")
_ARCHIVE = re.compile(r"(?i)archive[ds]?|backups?|bak|done|old|processed|loaded")


def without_words(path: str) -> str:
    """The same for a.csv, a_final.csv and `Copy of a.csv`."""
    folder, slash, name = path.rpartition("/")
    return folder + slash + _ANY_WORD.sub("", name)


def originals_of(path: str) -> list[str]:
    """Such as a.csv, for `a (1).csv`, a_v2.csv or archive/a.csv."""
    *folders, name = path.split("/")
    places = [folders[:at] for at, folder in enumerate(folders) if _ARCHIVE.fullmatch(folder)]
    names = dict.fromkeys([name, _ANY_MARK.sub("", name)])
    found = ("/".join([*place, each]) for place in (*places, folders) for each in names)
    return [original for original in found if original != path]


def shorter_names(stem: str) -> list[str]:
    """Those that words were added to, such as `sales` for sales_eu or `2025 sales`."""
    folder, slash, name = stem.rpartition("/")
    starts = [name[: cut.start()] for cut in re.finditer(r"(?<=[^\W\d_])\d|[ ._(-]", name)]
    ends = [name[cut.end() :] for cut in re.finditer(r"[ ._-]", name)]
    return [folder + slash + each for each in (*starts, *ends) if each]
