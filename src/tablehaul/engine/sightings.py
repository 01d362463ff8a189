"""A file that is there now, beside the record of its last load."""

from tablehaul.connectors.messages import LoadedFile, SourceFile
from tablehaul.frozen import frozen
from tablehaul.storage.patterns import natural_order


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


def turn_of(file: LoadedFile) -> tuple[str, list[str | int]]:
    """The order of loading, which decides a merge."""
    return file.run, natural_order(file.name)
