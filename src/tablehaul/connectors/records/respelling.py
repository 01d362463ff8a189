"""A table whose files come from different countries: each is read by its own habits."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from tablehaul import compute as pc
from tablehaul.config.tables import TableSettings
from tablehaul.errors import DataError
from tablehaul.formats.base import Input, Records
from tablehaul.spelling import moments, numbers
from tablehaul.spelling.arrays import trimmed
from tablehaul.spelling.reading import family_of
from tablehaul.spelling.survey import Habits, Survey

Formats = Mapping[str, Mapping[str, str]]  # by file and column


def formats_by_file(
    pieces: Iterable[tuple[Input, Records]], names: Sequence[str], settings: TableSettings
) -> Formats:
    """Leaves out a column if one of its files is at odds with itself."""
    surveys: dict[str, dict[str, Survey]] = {name: {} for name in names}
    semicolons = set()
    for read, records in pieces:
        if read.found.get("delimiter") == ";":
            semicolons.add(read.name)
        for name in surveys.keys() & records.columns:
            surveys[name].setdefault(read.name, Survey()).add(records.columns[name].values)
    formats: dict[str, dict[str, str]] = {}
    for name, by_file in surveys.items():
        filled = {file: survey for file, survey in by_file.items() if survey.has_values}
        are_dates = all(len(survey.dates.missed) < 2 for survey in filled.values())
        if not (are_dates or all(len(survey.numbers.missed) < 2 for survey in filled.values())):
            continue
        for file, survey in filled.items():
            habits = Habits(
                numbers.stated(settings.decimal_mark), commas_are_likely=file in semicolons
            )
            format = survey.dates.choice(settings.date_order) if are_dates else survey.mark(habits)
            if format is None:
                what, key = ("dates", "date_order") if are_dates else ("numbers", "decimal_mark")
                raise DataError(
                    f"column {name!r}: the files differ in how they write {what}, and those in "
                    f"{file} can be read either way. `{key}` says how to read such a file."
                )
            formats.setdefault(file, {})[name] = format
    return formats


def respelled(records: Records, formats: Mapping[str, str]) -> Records:
    columns = dict(records.columns)
    for name in formats.keys() & columns:
        to_plain = numbers.to_plain if family_of(formats[name]) == "number" else moments.to_plain
        values = columns[name].values
        plain = pc.coalesce(to_plain(trimmed(values), formats[name]), values)
        columns[name] = replace(columns[name], values=plain)
    return replace(records, columns=columns)
