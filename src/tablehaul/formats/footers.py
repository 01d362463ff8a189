"""Finding the totals and remarks below a table, for CSV and for sheets."""

import re
import threading
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from tablehaul import compute as pc
from tablehaul.config.files import ReadSettings
from tablehaul.errors import DataError
from tablehaul.formats.base import Piece, Records

_ROWS_SEARCHED = 8
_TOTAL = re.compile(
    r"(?i:((grand|sub|overall|report)[- ]?)?totals?( (rows|records|count|amount|g[eé]n[eé]ral))?"
    r"|sum|summe|gesamt(summe|ergebnis)?|insgesamt|totaal|totale|totalt|razem|итого|合計|合计|总计"
    r")[ :]*(?P<figure>[ :]\d[\d,. ]*\w*)?|TRAILER"
)


def without_footer(pieces: Iterator[Piece], settings: ReadSettings) -> Iterator[Piece]:
    """The last piece may be short or empty, so the last two are looked at together."""
    if settings.totals == "keep" and not settings.skip_last_rows:
        yield from pieces
        return
    held: deque[Piece] = deque()
    is_whole, lock = True, threading.Lock()
    for piece in pieces:
        held.append(piece)
        if len(held) > 2:
            is_whole = False
            yield held.popleft()

    @cache
    def tail() -> list[Records]:
        parsed = [piece() if callable(piece) else piece for piece in held]
        return _without_totals(_without_last_rows(parsed, settings, is_whole), settings)

    def part(at: int) -> Records:
        with lock:
            return tail()[at]

    yield from (partial(part, at) for at in range(len(held)))


def _without_last_rows(
    tail: list[Records], settings: ReadSettings, is_whole: bool
) -> list[Records]:
    if not (count := settings.skip_last_rows):
        return tail
    numbers = sorted(
        number
        for records in tail
        for number in (
            *records.numbers[-count:].to_pylist(),
            *(r.number for r in records.malformed),
        )
    )
    if len(numbers) < count and not is_whole:
        raise DataError("its rows are too long for so many `skip_last_rows`")
    return _above(tail, numbers[-count:][0], "last rows skipped") if numbers else tail


def _without_totals(tail: list[Records], settings: ReadSettings) -> list[Records]:
    total = None
    for number, cells in _last_rows(tail) if settings.totals != "keep" else ():
        label = cells and _TOTAL.fullmatch(cells[0])
        if label and (label["figure"] or re.search(r"\d", "".join(cells[1:]))):
            total = number, re.sub(r"[\d:].*", "", cells[0]).strip()
        elif len(cells) > 1:
            break
    if total and settings.totals == "fail":
        raise DataError(
            f"{tail[0].unit} {total[0]:,} starts with {total[1]!r}, like a total below the table. "
            "Leave it out with `totals: skip`, or load it with `totals: keep`."
        )
    return _above(tail, total[0], "rows of totals skipped") if total else tail


def _last_rows(tail: Sequence[Records]) -> Iterator[tuple[int, list[str]]]:
    """Upwards, with their cells that are not blank."""
    for records in reversed(tail if len(tail[0].columns) > 1 else ()):
        columns = (records.numbers, *(cells.values for cells in records.columns.values()))
        rows = zip(*(column[-_ROWS_SEARCHED:].to_pylist() for column in columns), strict=True)
        for number, *cells in reversed(list(rows)):
            yield number, [text for cell in cells if (text := (cell or "").strip())]


def _above(tail: Sequence[Records], number: int, counted_as: str) -> list[Records]:
    shortened = []
    for records in tail:
        kept = records.filtered(pc.less(records.numbers, number))
        malformed = [row for row in records.malformed if row.number < number]
        gone = len(records.numbers) + len(records.malformed) - len(kept.numbers) - len(malformed)
        counts = Counter(records.counts) + Counter({counted_as: gone})
        shortened.append(replace(kept, malformed=malformed, counts=counts))
    return shortened
