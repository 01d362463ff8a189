"""A state's record of the destination columns that it has filled: from what, and how."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from tablehaul.frozen import frozen
from tablehaul.schema.fitting import ColumnPlan, Wanted
from tablehaul.schema.names import digest
from tablehaul.schema.shapes import Mask, Shape
from tablehaul.schema.types import TEXT, digits_of, same_native

_ADDED = "added"
# The entry that lists the source's columns that are not loaded.
_UNREAD = "-"


def _short(part: object) -> str:
    return digest(part, size=6)


def _source_of(name: str) -> str:
    """Without case, as masks and exclusions are."""
    return _short(name.lower())


@frozen
class _Entry:
    """Digests. Each is empty in the usual case, to keep the state small."""

    # The source columns whose values it may hold, the current one first; if not just its namesake.
    # `a1b2c3,?d4e5f6` says that d4e5f6 appeared as a1b2c3 went, and so may be its new name.
    sources: str = ""
    form: str = ""
    shape: str = ""
    stale: str = ""  # set if some of the source's rows lack their values
    mask: str = ""
    respelled: str = ""  # set if some values were written otherwise than their type is
    zoned: str = ""  # set for instants of files, which MySQL keeps as it does local times

    def all_sources(self, name: str) -> list[str]:
        return self.sources.split(",") if self.sources else [_source_of(name)]


class LoadedColumns:
    def __init__(self, stored: str, mask_key: bytes) -> None:
        self._mask_key = mask_key
        self._unread = ""
        self.appeared: list[str] = []
        self._gone: set[str] = set()
        self.has_lost_an_unread_column = self.has_lost_a_masked_column = False
        parts = (entry.split(":") for entry in stored.split())
        self._entries = {name: _Entry(*rest) for name, *rest in parts}

    def _shape(self, column: ColumnPlan | Wanted) -> str:
        return _short(column.shape.describe(self._mask_key)) if column.shape else ""

    def _mask(self, mask: Mask | None) -> str:
        return _short(Shape(TEXT, mask=mask).describe(self._mask_key)) if mask else ""

    def stored(
        self,
        filled: Sequence[ColumnPlan],
        cleared: Collection[str],
        names: Collection[str],
        stale: Sequence[ColumnPlan] = (),
    ) -> str:
        """The record after a load that leaves the table with the columns `names`."""
        entries = {
            name: replace(self._entries[_short(name)], stale="1")
            for name in names
            if name not in cleared and _short(name) in self._entries
        }
        for column in filled:
            name = column.target.name
            earlier = entries[name].all_sources(name) if name in entries else []
            sources = ",".join(dict.fromkeys([_source(column), *earlier]))
            entries[name] = _Entry(
                "" if sources == _source_of(name) else sources,
                _form(column),
                self._shape(column),
                "1" * (column in stale),
                self._mask(column.shape.mask if column.shape else None),
                "1" * (column.source.is_respelled or (name in entries and self.is_respelled(name))),
                "1"
                * bool(column.source.is_written and getattr(column.source.type.arrow, "tz", None)),
            )
        unread = {_UNREAD: _Entry(self._unread)} if self._unread else {}
        return _spelled({_short(name): entry for name, entry in entries.items()} | unread)

    def without_values(self, names: Collection[str]) -> str:
        """The record as it is, for a table in which these columns have been emptied."""
        gone = set(map(_short, names))
        return _spelled(
            {n: replace(e, stale="1") if n in gone else e for n, e in self._entries.items()}
        )

    def note_changes(
        self, names: Sequence[str], in_source: Sequence[str], read: Sequence[str]
    ) -> None:
        """A source column that appears as another goes may be that one, renamed.

        `names` are the table's columns, and `read` those of the source that are loaded.
        """
        now = dict.fromkeys(map(_source_of, in_source))
        current = {
            name: self._entries[_short(name)].all_sources(name)[0]
            for name in names
            if self.was_filling(name)
        }
        unread = set(self._entries.get(_UNREAD, _Entry()).sources.split(",")) - {""}
        before = {*current.values(), *unread}
        gone = before - now.keys() - {_ADDED}
        masked = (name for name in names if self._entries.get(_short(name), _Entry()).mask)
        masked_sources = {self._entries[_short(n)].all_sources(n)[0] for n in masked}
        self._gone = gone | masked_sources - now.keys()
        self.has_lost_a_masked_column = bool(gone & masked_sources)
        self.has_lost_an_unread_column = bool(gone & unread)
        self.appeared = [n for n in in_source if self._entries and _source_of(n) not in before]
        new = [f"?{_source_of(name)}" for name in self.appeared]
        for name in names if new else ():
            entry = self._entries.get(_short(name))
            if entry and gone & {source.lstrip("?") for source in entry.all_sources(name)}:
                sources = ",".join(dict.fromkeys([*entry.all_sources(name), *new]))
                self._entries[_short(name)] = replace(entry, sources=sources)
        self._unread = ",".join(sorted(now.keys() - set(map(_source_of, read))))

    def has_gone(self, column: str) -> bool:
        """From the source, since the last load; or at any time, if the table has it masked."""
        return _source_of(column) in self._gone

    def former_names(self, names: Sequence[str], column: str) -> list[str]:
        """Those of the table's columns that may hold the source column's values, unmasked."""
        return [
            name
            for name in names
            if (entry := self._entries.get(_short(name)))
            and f"?{_source_of(column)}" in entry.sources
            and not entry.mask
        ]

    def was_filling(self, name: str) -> bool:
        entry = self._entries.get(_short(name))
        return entry is not None and not entry.stale

    def has_filled(self, name: str) -> bool:
        return _short(name) in self._entries

    def is_respelled(self, name: str) -> bool:
        return bool(self._entries.get(_short(name), _Entry()).respelled)

    def has_instants(self, name: str) -> bool:
        return bool(self._entries.get(_short(name), _Entry()).zoned)

    def is_reshaped(self, column: ColumnPlan) -> bool:
        old = self._entries.get(_short(column.target.name))
        return old is not None and old.shape != self._shape(column)

    def is_new(self, column: ColumnPlan) -> bool:
        """Whether rows that are already loaded have no value of it at all."""
        unknown = bool(self._entries) and _short(column.target.name) not in self._entries
        return column.change == "add" or unknown

    def lacks(self, column: ColumnPlan) -> bool:
        """Whether they are without its values as they now are."""
        name = column.target.name
        old = self._entries.get(_short(name))
        if old is None or self.is_new(column):
            return self.is_new(column)
        same = (old.all_sources(name)[0], old.shape) == (_source(column), self._shape(column))
        return bool(old.stale) or not same

    def changes_form(self, column: ColumnPlan) -> bool:
        entry = self._entries.get(_short(column.target.name))
        return entry is not None and entry.form != _form(column)

    def exposed(
        self,
        names: Collection[str],
        hidden: Collection[str],
        masked: Sequence[Wanted],
        absent: Mapping[str, Mask],
    ) -> list[str]:
        """Those of the table's columns that hold values of one that is now hidden or masked.

        Hidden columns that are `absent` from the source keep values that have that very mask.
        """
        masks = {_source_of(name): self._mask(mask) for name, mask in absent.items()}
        left_out = set(map(_source_of, hidden))
        shapes = {_source_of(column.source.name): self._shape(column) for column in masked}
        found = []
        for name in names:
            if entry := self._entries.get(_short(name)):
                current, *earlier = entry.all_sources(name)
                is_unmasked = shapes.get(current, entry.shape) != entry.shape
                is_left_out = current in left_out and masks.get(current) != entry.mask
                if is_unmasked or is_left_out or (shapes.keys() | left_out) & set(earlier):
                    found.append(name)
        return found


def _spelled(entries: dict[str, _Entry]) -> str:
    return " ".join(
        sorted(":".join((name, *vars(e).values())).rstrip(":") for name, e in entries.items())
    )


def _source(column: ColumnPlan) -> str:
    is_added = column.shape is not None and column.shape.value is not None
    return _ADDED if is_added else _source_of(column.source.name)


def _form(column: ColumnPlan) -> str:
    """As text, 1 and 1.00 differ. So what is kept as text depends on the type that it had."""
    source, target = column.source.type, column.target.type
    is_plain = source.measured or (source.is_text and source.kind in (None, "opaque", "uuid"))
    if is_plain or not target.is_text or same_native(target, source):
        return ""
    digits = digits_of(source)
    return digest(f"scale {digits[1]}" if digits else source, size=4)
