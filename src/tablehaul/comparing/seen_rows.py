"""Finding the rows that two files share, though a spreadsheet may have saved one of them anew."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.comparing.ledger import Ledger
from tablehaul.comparing.sides import Arrays
from tablehaul.formats.headings import names_a_label
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.spelling.arrays import only
from tablehaul.spelling.keys import as_numbers

_WHOLE_MINUTES_BEYOND_CHANCE = 3
# A file's times match as they are, and `cut` to the minute if the other file `lacks` seconds.
_REPEATS = """
    WITH marked AS (SELECT *, list_contains({lacking}::INTEGER[], file) AS lacks FROM seen),
    firsts AS (SELECT layout, k, cut, lacks, min(file) AS file FROM marked GROUP BY ALL)
    SELECT later.file, count(DISTINCT k) FROM marked later JOIN firsts earlier USING (k)
    WHERE earlier.file < later.file AND (later.layout, earlier.layout) IN ({pairs})
        AND (later.lacks OR earlier.lacks OR NOT (later.cut OR earlier.cut))
    GROUP BY 1 ORDER BY 1 LIMIT 1
"""
# Hands a file's batches to a function.
Read = Callable[[int, Callable[[Arrays], None]], None]


class SeenRows:
    def __init__(
        self,
        ledger: Ledger,
        texts: Sequence[ColumnPlan],
        layouts: Mapping[int, int],
        read: Read,
        *,
        may_lack_seconds: bool,
    ) -> None:
        """`texts` may hold numbers. `layouts` has each file, in order."""
        self._ledger, self._texts, self._layouts, self._read = ledger, texts, layouts, read
        columns = ledger.basis.columns
        self._times = [c.target.name for c in columns if may_lack_seconds and _is_unshaped_time(c)]
        self._with_seconds: set[int] = set()
        self._count_of_times: Counter[int] = Counter()
        ledger.run("CREATE TABLE seen (file INTEGER, layout INTEGER, cut BOOLEAN, k VARCHAR)")

    def first_repeat(self, pairs: Sequence[tuple[int, int]]) -> tuple[int, int] | None:
        """A file, and how many of its rows an earlier one has whose layout it is paired with."""
        for file in self._layouts:
            self._note(file, cuts_seconds=False)
        lacking = [
            file
            for file, count in self._count_of_times.items()
            if count >= _WHOLE_MINUTES_BEYOND_CHANCE and file not in self._with_seconds
        ]
        for file in sorted(self._with_seconds) if lacking else ():
            self._note(file, cuts_seconds=True)
        repeats = _REPEATS.format(lacking=lacking, pairs=", ".join(map(str, pairs)))
        return next(((file, rows) for file, rows in self._ledger.run(repeats)), None)

    def _note(self, file: int, *, cuts_seconds: bool) -> None:
        self._ledger.new_key_set("latest")
        self._read(file, partial(self._add, file, cuts_seconds))
        self._ledger.run(
            f"INSERT INTO seen SELECT DISTINCT {file}, {self._layouts[file]}, {cuts_seconds}, k "
            "FROM latest WHERE k <> 'null'"
        )

    def _add(self, file: int, cuts_seconds: bool, arrays: Arrays) -> None:
        minutes = {name: _to_the_minute(arrays[name]) for name in self._times}
        for name, times in minutes.items():
            self._count_of_times[file] += pc.count_distinct(times).as_py()
            if not times.equals(arrays[name]):
                self._with_seconds.add(file)
        numbers = {
            c.target.name: as_numbers(arrays[c.target.name], is_label=names_a_label(c.source.name))
            for c in self._texts
        }
        if not self._ledger.basis.key:
            # A spreadsheet saves "" as a bare field.
            numbers = {name: only(each, pc.not_equal(each, "")) for name, each in numbers.items()}
        self._ledger.add_keys("latest", {**arrays, **numbers, **(minutes if cuts_seconds else {})})


def _is_unshaped_time(column: ColumnPlan) -> bool:
    is_edited = column.shape and column.shape.needs_text
    return pa.types.is_timestamp(column.source.type.arrow) and not is_edited


def _to_the_minute(times: pa.Array) -> pa.Array:
    """They are text where the destination has no such type."""
    if pa.types.is_timestamp(times.type):
        return pc.floor_temporal(times.cast(pa.timestamp(times.type.unit)), unit="minute").cast(
            times.type
        )
    if not pa.types.is_string(times.type):
        return times
    return pc.replace_substring_regex(times, r"(\d\d:\d\d):\d\d(\.\d+)?", r"\1:00")
