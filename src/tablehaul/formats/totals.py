"""Telling a report's totals and remarks from its rows."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.formats.base import Records
from tablehaul.frozen import frozen
from tablehaul.spelling import numbers

ROWS_SEARCHED = 8
_LABEL_COLUMNS = 3
_WORDS = "totals?|summe|gesamt(summe|ergebnis)?|insgesamt|totaal|totale|totalt|razem|итого"
_TOTAL = re.compile(
    rf"(?i:((grand|sub|overall|report)[- ]?)?({_WORDS}|sum|合計|合计|总计)"
    r"( (rows|records|count|amount|g[eé]n[eé]ral))?)"
    r"(?:[ :]*(?P<figure>[ :]\(?\d[\d,. ]*\w*\)?)?|(?i:: .*| for .*))|TRAILER"
)
_HAS_THE_WORD = re.compile(rf"(?i)\b({_WORDS})\b")
_BESIDE_TOTALS = re.compile(
    r"(?i)(average|avg|mean|median|count|min(imum)?|max(imum)?|vat|(sales )?tax|mwst|shipping"
    r"|discount|net|gross|paid|(balance|amount) due|balance)\b.*"
)
_SUBTOTAL = rf"(?i)^\s*(sub-?\s?totals?\b.*|zwischensumme|({_WORDS})(:.*| for .*)?)\s*$"
_AFTER_ITS_GROUP = r"(?i)\s+(total|ergebnis)\s*$"
_EXACT = pa.decimal128(38, 10)


@frozen
class _Row:
    number: int
    cells: list[str]
    is_malformed: bool = False

    @property
    def filled(self) -> list[str]:
        return list(filter(None, self.cells))


def footer_start(tail: Sequence[Records], *, is_whole: bool) -> tuple[int, str] | None:
    """The first row of the footer, and what shows that it is one."""
    rows, found = _last_rows(tail), None
    for row in reversed(rows):
        # Above a total, it takes more than a likeness to leave a row out.
        is_sure = _TOTAL.fullmatch("".join(row.filled[:1])) and not _has_words(row.filled[1:])
        if (is_sure or not found) and _is_total(row, tail, is_whole):
            label = re.sub(r"[\d:(].*", "", row.filled[0]).strip()
            sign = f"starts with {label!r}" if label else "holds a column's sum"
            found = row.number, f"{sign}, like a total below the table"
        elif len(row.filled) > 1 and not _BESIDE_TOTALS.fullmatch(row.filled[0]):
            break
    return found or _remark(rows)


def subtotal_among(records: Records, *, rows: int | None = None) -> int | None:
    """The number of a row like `Subtotal`, or `EU Total` beside `EU`, among the last `rows`."""
    for cells in list(records.columns.values())[: min(_LABEL_COLUMNS, len(records.columns) - 1)]:
        labels = cells.values[-rows:] if rows else cells.values
        groups = pc.replace_substring_regex(labels, _AFTER_ITS_GROUP, "")
        is_one = pc.not_equal(groups, labels)
        if pc.any(is_one).as_py():
            is_one = pc.and_(is_one, pc.is_in(groups, cells.values))
        if not rows:
            is_one = pc.or_(is_one, pc.match_substring_regex(labels, _SUBTOTAL))
        if found := records.numbers[len(records.numbers) - len(labels) :].filter(is_one)[:1]:
            return int(found[0].as_py())
    return None


def _last_rows(tail: Sequence[Records]) -> list[_Row]:
    rows = []
    for records in tail if len(tail[0].columns) > 1 else ():
        columns = (records.numbers, *(cells.values for cells in records.columns.values()))
        for number, *cells in zip(*(c[-ROWS_SEARCHED:].to_pylist() for c in columns), strict=True):
            rows.append(_Row(number, [(cell or "").strip() for cell in cells]))
        for bad in records.malformed[-ROWS_SEARCHED:]:
            cells = [cell.strip('" ') for cell in re.split("[,;|\t]", bad.text)]
            rows.append(_Row(bad.number, cells, True))
    return sorted(rows, key=lambda row: row.number)[-ROWS_SEARCHED:]


def _is_total(row: _Row, tail: Sequence[Records], is_whole: bool) -> bool:
    first, *others = row.filled or [""]
    if label := _TOTAL.fullmatch(first):
        return bool(label["figure"] or re.search(r"\d", "".join(others)))
    if row.is_malformed or not first:
        return False
    is_unlabelled = not row.cells[0] and not _has_words(row.cells)
    if not (is_unlabelled or _HAS_THE_WORD.search(first)):
        return False
    above = [records.filtered(pc.less(records.numbers, row.number)) for records in tail]
    columns = [
        pa.concat_arrays([r.columns[name].values for r in above]) for name in tail[0].columns
    ]
    if is_unlabelled and not pc.all(pc.not_equal(columns[0].fill_null(""), "")).as_py():
        return False
    sums = [_sums_up(*pair, is_whole) for pair in zip(row.cells, columns, strict=True) if pair[0]]
    return all(sums) if is_unlabelled else any(sums)


def _has_words(cells: list[str]) -> bool:
    return bool(re.search(r"[^\W\d]", "".join(cells)))


def _sums_up(cell: str, above: pa.Array, is_whole: bool) -> bool:
    """Of a large file only the end is at hand, which no ordinary row outweighs."""
    for format in (numbers.POINT, numbers.COMMA):
        if (figure := _amounts(pa.array([cell]), format)[0].as_py()) is None:
            continue
        amounts = _amounts(above, format)
        amounts = amounts.filter(pc.not_equal(amounts, 0))
        total = pc.sum(amounts).as_py() or Decimal()
        if len(amounts) > 1 and total and (figure == total if is_whole else figure / total >= 1):
            return True
    return False


def _amounts(text: pa.Array, format: str) -> pa.Array:
    return numbers.read(pc.utf8_trim(text, " $€£¥"), _EXACT, format)


def _remark(rows: list[_Row]) -> tuple[int, str] | None:
    """Lone words below an empty row, where all rows above it are fuller and close together."""
    table = list(rows)
    while table and len(table[-1].filled) == 1 and re.search(r"[^\W\d]{3}", table[-1].filled[0]):
        table.pop()
    if not table or len(table) == len(rows) or any(len(row.filled) < 2 for row in table):
        return None
    *within, below = (_has_gap(*pair) for pair in pairwise(rows[: len(table) + 1]))
    if below and not any(within):
        return rows[len(table)].number, "stands alone below an empty one, like a remark"
    return None


def _has_gap(row: _Row, following: _Row) -> bool:
    return following.number - row.number > 1 + "".join(row.cells).count("\n")
