"""A file that is there now, beside the record of its last load."""

import re
from posixpath import basename

from tablehaul.connectors.messages import SourceFile
from tablehaul.connectors.state import LoadedFile
from tablehaul.formats.registry import stem_of
from tablehaul.frozen import frozen
from tablehaul.storage.kinship import shorter_names, without_marks
from tablehaul.storage.patterns import natural_order

_DATE = re.compile(r"(?<!\d)((19|20)\d\d\D?\d\d|\d\d?\D?\d\d?\D?(19|20)\d\d(?!\d))")


@frozen
class Seen:
    file: SourceFile
    digest: str
    known: LoadedFile | None
    is_replayed: bool = False  # it is merged again, to put the files in their order

    @property
    def has_new_content(self) -> bool:
        return self.known is None or self.known.digest != self.digest

    @property
    def is_news(self) -> bool:
        return self.has_new_content or self.is_replayed


def dated_name(name: str) -> str:
    """Without its extensions and, if that is not where the date is, its folder. Else empty."""
    stem = stem_of(name)
    return next((part for part in (basename(stem), stem) if _DATE.search(part)), "")


def plainer_names(dated: str) -> list[str]:
    """Such as s_2025-01-31, for s_2025-01-31_resent or `s_2025-01-31 (1)`."""
    names = (without_marks(dated), *shorter_names(dated))
    return [name for name in names if name != dated and dated_name(name)]


def turn_of(file: LoadedFile) -> tuple[str, list[str | int]]:
    """The order of loading, which decides a merge."""
    return file.run, natural_order(file.name)
