"""A state's record of the destination columns that it has filled: from what, and how."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tablehaul.schema.fitting import ColumnPlan, Wanted
from tablehaul.schema.names import digest
from tablehaul.schema.types import digits_of, same_native

# In place of a shape: the column has values from this source, but not in every row.
_STALE = "-"


def _short(*parts: object) -> str:
    return digest(*parts, size=6)


@dataclass(frozen=True)
class _Entry:
    """Digests. Each is empty in the usual case, to keep the state small."""

    source: str = ""  # if the column is renamed
    form: str = ""
    shape: str = ""


class LoadedColumns:
    def __init__(self, stored: str, mask_key: bytes) -> None:
        self._mask_key = mask_key
        parts = (entry.split(":") for entry in stored.split())
        self._entries = {name: _Entry(*rest) for name, *rest in parts}

    def _entry_for(self, column: ColumnPlan) -> _Entry:
        source, name = column.source.name, column.target.name
        return _Entry("" if source == name else _short(source), _form(column), self._shape(column))

    def _shape(self, column: ColumnPlan | Wanted) -> str:
        return _short(column.shape.describe(self._mask_key)) if column.shape else ""

    def stored(
        self,
        filled: Sequence[ColumnPlan],
        cleared: Collection[str],
        names: Collection[str],
        stale: Sequence[ColumnPlan] = (),
    ) -> str:
        """The record after a load that leaves the table with the columns `names`."""
        kept = {_short(name) for name in names if name not in cleared}
        entries = {
            name: _Entry(entry.source, "", _STALE)
            for name, entry in self._entries.items()
            if name in kept
        }
        entries |= {_short(column.target.name): self._entry_for(column) for column in filled}
        for name in (_short(column.target.name) for column in stale):
            entries[name] = _Entry(entries[name].source, "", _STALE)
        return " ".join(
            ":".join((name, *vars(e).values())).rstrip(":") for name, e in entries.items()
        )

    def was_filling(self, name: str) -> bool:
        entry = self._entries.get(_short(name))
        return entry is not None and entry.shape != _STALE

    def lacks(self, column: ColumnPlan) -> bool:
        """Whether the rows already loaded are without this column's values as they now are."""
        if column.change == "add" or not self._entries:
            return column.change == "add"
        old, new = self._entries.get(_short(column.target.name)), self._entry_for(column)
        return old is None or (old.source, old.shape) != (new.source, new.shape)

    def changes_form(self, column: ColumnPlan) -> bool:
        entry = self._entries.get(_short(column.target.name))
        return entry is not None and entry.form != _form(column)

    def exposed(
        self, names: Collection[str], hidden: Collection[str], masked: Sequence[Wanted]
    ) -> list[str]:
        """Those of the table's columns whose values came from one that is now hidden or masked."""
        left_out = {_short(name) for name in hidden}
        shapes = {_short(column.source.name): self._shape(column) for column in masked}
        found = []
        for name in names:
            if entry := self._entries.get(_short(name)):
                source = entry.source or _short(name)
                if source in left_out or shapes.get(source, entry.shape) != entry.shape:
                    found.append(name)
        return found


def _form(column: ColumnPlan) -> str:
    """As text, 1 and 1.00 differ. So what is kept as text depends on the type that it had."""
    source, target = column.source.type, column.target.type
    is_plain = source.measured or (source.is_text and source.kind in (None, "opaque", "uuid"))
    if is_plain or not target.is_text or same_native(target, source):
        return ""
    digits = digits_of(source)
    return digest(f"scale {digits[1]}" if digits else source, size=4)
