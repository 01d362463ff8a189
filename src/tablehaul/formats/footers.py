"""Leaving out what stands below a table, for CSV and for sheets."""

import threading
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial

from tablehaul import compute as pc
from tablehaul.config.files import ReadSettings
from tablehaul.errors import DataError
from tablehaul.formats.base import Malformed, Piece, Records
from tablehaul.formats.totals import ROWS_SEARCHED, footer_start, subtotal_among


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
            is_whole, earlier = False, held.popleft()
            yield partial(_refuse_subtotals, earlier) if settings.totals == "skip" else earlier

    @cache
    def tail() -> list[Records]:
        rest = _without_last_rows(list(map(_parsed, held)), settings, is_whole)
        return _advising(
            rest if settings.totals == "keep" else _untotalled(rest, settings, is_whole)
        )

    def part(at: int) -> Records:
        with lock:
            return tail()[at]

    yield from (partial(part, at) for at in range(len(held)))


def _parsed(piece: Piece) -> Records:
    return piece() if callable(piece) else piece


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


def _untotalled(tail: list[Records], settings: ReadSettings, is_whole: bool) -> list[Records]:
    footer = footer_start(tail, is_whole=is_whole)
    if settings.totals == "skip":
        tail = _above(tail, footer[0], "rows of totals skipped") if footer else tail
        return list(map(_refuse_subtotals, tail))
    if footer:
        raise DataError(
            f"{tail[0].unit} {footer[0]:,} {footer[1]}. Leave it out with `totals: skip`, or load "
            "it with `totals: keep`."
        )
    for records in [records for records in tail if len(records.numbers)][-1:]:
        _refuse_subtotals(records, rows=1)
    return tail


def _refuse_subtotals(piece: Piece, rows: int | None = None) -> Records:
    """Amid the rows, a name such as Colgate Total cannot be told from one."""
    records = _parsed(piece)
    if (number := subtotal_among(records, rows=rows)) is not None:
        raise DataError(
            f"{records.unit} {number:,} looks like a subtotal, which would double the sums. Set "
            "`totals: keep`, and leave out what is no data with `filter` or `skip_last_rows`."
        )
    return records


def _advising(tail: list[Records]) -> list[Records]:
    """The usual cure for a short row would load a footer as data."""
    sound = [records.numbers[-1].as_py() for records in tail if len(records.numbers)]
    below = [row for r in tail for row in r.malformed if sound and row.number > sound[-1]]

    def advised(row: Malformed) -> Malformed:
        finding, _, cure = row.reason.partition("; ")
        advice = f"if that is a footer, set `skip_last_rows: {len(below)}`; else {cure}"
        return replace(row, reason=f"{finding}; {advice}") if row in below else row

    if not 0 < len(below) <= ROWS_SEARCHED:
        return tail
    return [replace(r, malformed=list(map(advised, r.malformed))) for r in tail]


def _above(tail: Sequence[Records], number: int, counted_as: str) -> list[Records]:
    shortened = []
    for records in tail:
        kept = records.filtered(pc.less(records.numbers, number))
        malformed = [row for row in records.malformed if row.number < number]
        gone = len(records.numbers) + len(records.malformed) - len(kept.numbers) - len(malformed)
        counts = Counter(records.counts) + Counter({counted_as: gone})
        shortened.append(replace(kept, malformed=malformed, counts=counts))
    return shortened
