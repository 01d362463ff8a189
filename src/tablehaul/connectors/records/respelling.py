"""A table whose files come from different countries: each is read by its own habits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tablehaul import compute as pc
from tablehaul.config.tables import TableSettings
from tablehaul.connectors.records.columns import RecordColumn
from tablehaul.connectors.state import DateOrders
from tablehaul.errors import DataError
from tablehaul.formats.base import Cells, Input, Records
from tablehaul.spelling import moments, numbers
from tablehaul.spelling.arrays import trimmed
from tablehaul.spelling.reading import family_of
from tablehaul.spelling.survey import Habits, Survey


class Respelling:
    """Files with one delimiter are taken to be of one kind, until their values show otherwise."""

    def __init__(self, settings: TableSettings, known: DateOrders) -> None:
        self._order, self._mark = settings.date_order, numbers.stated(settings.decimal_mark)
        self._known = {name: set(map(tuple, pairs)) for name, pairs in known.items()}
        self._formats: dict[str, dict[str, str]] = {}  # by file and column

    def torn(self, columns: Iterable[RecordColumn], files: Iterable[Input]) -> list[str]:
        """Those whose files may not agree on the order of dates, or on the decimal mark."""
        kinds, names = set(map(_kind, files)), []
        for column in (column for column in columns if column.is_untyped):
            dates, figures = column.survey.dates, column.survey.numbers
            orders = dates.proven | {order for _, order in self._known.get(column.name, ())}
            if any(
                not rivals.strays and (len(proven) == 2 or (rivals.differ and len(kinds) > 1))
                for rivals, proven in ((dates, orders), (figures, figures.proven))
            ):
                names.append(column.name)
        return names

    def date_orders(self, columns: Iterable[RecordColumn], files: Iterable[Input]) -> DateOrders:
        known, kinds = dict(self._known), set(map(_kind, files))
        for column in columns if len(kinds) == 1 else ():
            shown = {(*kinds, order) for order in column.survey.dates.proven}
            known[column.name] = shown.union(known.get(column.name, ()))
        return {name: sorted(pairs) for name, pairs in known.items() if pairs}

    def study(self, pieces: Iterable[tuple[Input, Records]], names: Sequence[str]) -> None:
        """Leaves out a column if one of its files is at odds with itself."""
        surveys: dict[str, dict[tuple[str, str], Survey]] = {name: {} for name in names}
        for file, records in pieces:
            for name in surveys.keys() & records.columns:
                if _is_text(cells := records.columns[name]):
                    surveys[name].setdefault((file.name, _kind(file)), Survey()).add(cells.values)
        for name, by_file in surveys.items():
            filled = {file: survey for file, survey in by_file.items() if survey.has_values}
            if all(len(survey.dates.missed) < 2 for survey in filled.values()):
                self._choose_orders(name, filled)
            elif all(len(survey.numbers.missed) < 2 for survey in filled.values()):
                self._choose_marks(name, filled)

    def _choose_orders(self, name: str, surveys: Mapping[tuple[str, str], Survey]) -> None:
        known = self._known.setdefault(name, set())
        known |= {(kind, order) for (_, kind), s in surveys.items() for order in s.dates.proven}
        for (file, kind), survey in surveys.items():
            usual = [order for its_kind, order in known if its_kind == kind]
            presumed = usual[0] if len(usual) == 1 else self._order
            self._choose(file, name, survey.dates.choice(presumed), "date_order")

    def _choose_marks(self, name: str, surveys: Mapping[tuple[str, str], Survey]) -> None:
        shown = {(kind, mark) for (_, kind), s in surveys.items() for mark in s.numbers.proven}
        for (file, kind), survey in surveys.items():
            usual = [mark for its_kind, mark in shown if its_kind == kind]
            presumed = usual[0] if len(usual) == 1 else self._mark
            habits = Habits(presumed, commas_are_likely=kind == ";" or bool(usual))
            self._choose(file, name, survey.mark(habits), "decimal_mark")

    def _choose(self, file: str, name: str, format: str | None, key: str) -> None:
        if format is None:
            raise DataError(
                f"column {name!r}: the files differ in their habits, and the values in {file} can "
                f"be read either way. `{key}` says how to read all such files; if those too come "
                "in both kinds, give each kind a table of its own."
            )
        self._formats.setdefault(file, {})[name] = format

    def concerns(self, file: Input) -> bool:
        return file.name in self._formats

    def respelled(self, file: Input, records: Records) -> Records:
        columns, formats = dict(records.columns), self._formats[file.name]
        for name in formats.keys() & columns:
            if _is_text(cells := columns[name]):
                spelling = numbers if family_of(formats[name]) == "number" else moments
                plain = spelling.to_plain(trimmed(cells.values), formats[name])
                values = pc.coalesce(plain, cells.values)
                columns[name] = replace(cells, values=values, as_written=cells.values)
        return replace(records, columns=columns)


def _kind(file: Input) -> str:
    return str(file.found.get("delimiter", ""))


def _is_text(cells: Cells) -> bool:
    return cells.type is None and cells.kinds <= {"written", "string"}
