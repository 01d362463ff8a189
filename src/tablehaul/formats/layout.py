"""Finding the header among a table's first rows, for CSV and for sheets."""

import re
from collections import Counter
from collections.abc import Sequence

from tablehaul.errors import DataError
from tablehaul.formats.base import Input
from tablehaul.formats.headings import reads_like_names, stands_for_no_value
from tablehaul.formats.naming import fold, refuse_width
from tablehaul.frozen import frozen
from tablehaul.spelling.survey import PLACEHOLDERS

SAMPLE_ROWS = 200
_MOST_TITLE_ROWS = 30
# A number, a date, a time, or a boolean.
_VALUE = re.compile(
    r"(?i)[-+−]?[.,]?\d[\d.,:/ '\xa0+-]*(t[\d:.+-]+)?(e[-+]?\d+| ?[ap]m|z| ?utc)?|true|false"
)
_ADDRESS = re.compile(r"[^\s@]+@[^\s@]+\.\w+|https?://\S+")
_USUAL_NAME = re.compile(r"(?i)(\w+[_ ])?(name|e-?mail|id|code|sku|url|address|city|country)")
_PERIOD = re.compile(r"(19|20)\d\d([-/]\d\d){0,2}")


@frozen
class Row:
    """One that is not blank."""

    line: int
    cells: Sequence[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)

    @property
    def values(self) -> set[int]:
        return {at for at, cell in enumerate(self.cells) if _VALUE.fullmatch(cell.strip())}


@frozen
class Layout:
    names: list[str]
    unnamed: frozenset[str]
    rows_before_data: int


def usual_width(rows: Sequence[Row]) -> int:
    """Of equally common ones, the first."""
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def find_layout(file: Input, rows: Sequence[Row]) -> Layout:
    settings = file.settings
    first = _first_row(rows) if settings.skip_lines is None else 0
    if settings.header is False and len(rows[0].cells) == len(rows[first].cells):
        first = 0
    row, below = rows[first], rows[first + 1 :]
    refuse_width(len(row.cells))
    has_header = settings.header
    if has_header is None:
        given = {name.lower() for name in settings.names or ()}
        named = {
            at
            for at, c in enumerate(row.cells)
            if file.names.is_known(c) or c.strip().lower() in given
        }
        is_named = bool(named)
        has_header = (is_named and row.values <= named) or _is_header(row, below)
        if has_header is None:
            raise DataError(
                f"line {row.line} could be a header or a row; set `header: true` or `false`"
            )
        if has_header and given and not is_named and not _words_over_values(row, below):
            raise DataError(
                "with `names`, say whether its first row is a header: `header: true` or `false`"
            )
        is_a_guess = not (is_named or row.values)
        if has_header and is_a_guess and below and not _words_over_values(row, below):
            file.notes.append(
                "it has only text, and its first row reads like a header; `header` sets this"
            )
        if not has_header and not given:
            file.notes.append(
                "its first row looks like data, so columns go by position; if it is a header, "
                "set `header: true`"
            )
    if first:
        file.notes.append(
            f"the table starts on line {row.line}, and what is above was left out; `skip_lines` "
            f"sets this"
        )
    file.found.update(skip_lines=row.line - 1, header=has_header)
    if settings.names:
        names, unnamed = list(settings.names), frozenset[str]()
    elif has_header:
        names, unnamed = file.names.of_header(row.cells)
    else:
        names, unnamed = file.names.by_position(usual_width(rows[first:]))
    if (expected := settings.expect_columns) and sorted(map(fold, names)) != sorted(
        map(fold, expected)
    ):
        raise DataError(f"its header should name just {', '.join(expected)}, in any order")
    return Layout(names, unnamed, first + has_header)


def _words_over_values(row: Row, below: Sequence[Row]) -> list[str]:
    """Those of the row that stand over numbers or dates."""
    counts = Counter(at for other in below for at in other.values)
    return [
        cell
        for at, cell in enumerate(row.cells)
        if cell.strip() and counts[at] and not _VALUE.fullmatch(cell.strip())
        if counts[at] == sum(at < len(r.cells) and bool(r.cells[at].strip()) for r in below)
    ]


def _form(code: str) -> str:
    return re.sub(r"[^\W_]", "x", code)


def _is_like_the_rest(row: Row, below: Sequence[Row]) -> bool:
    """Of a row of only text: an address or a code over others, or a value that recurs below."""
    header, *rest = (fold(",".join(r.cells).lstrip("\ufeff")) for r in (row, *below))
    others = [other.cells for other, text in zip(below, rest, strict=True) if text != header]
    for at, cell in enumerate(map(str.strip, row.cells)):
        column = [cells[at].strip() for cells in others if at < len(cells)]
        if _ADDRESS.fullmatch(cell) and any(map(_ADDRESS.fullmatch, column)):
            return True
        # A ticked box is often saved as its own column's name, and an unticked one as nothing.
        if (
            cell in column
            and set(column) != {cell, ""}
            and not _USUAL_NAME.fullmatch(cell)
            and cell
        ):
            return True
        is_code = sum(map(str.isdecimal, cell)) > 2
        if is_code and {_form(other) for other in column} == {_form(cell)}:
            return True
    return False


def _is_header(row: Row, below: Sequence[Row]) -> bool | None:
    """None if it looks like both."""
    values = [row.cells[at].strip() for at in sorted(row.values)]
    if not values and row.filled == 1 and max((other.filled for other in below), default=0) > 2:
        return None
    if not values:
        if not all(map(stands_for_no_value, _words_over_values(row, below))):
            return True
        others = [other.cells for other in below if other.cells != row.cells]
        return (not _is_like_the_rest(row, below) and reads_like_names(row.cells, others)) or None
    # One column for each year, month or day.
    under = [
        other.cells[at].strip() for other in below for at in row.values if at < len(other.cells)
    ]
    if all(map(_PERIOD.fullmatch, values)) and not all(map(_PERIOD.fullmatch, filter(None, under))):
        return True
    if not _words_over_values(row, below) or any(
        cell.strip() in PLACEHOLDERS for cell in row.cells
    ):
        return False
    is_counting = len(values) > 1 and values in (
        [str(n + start) for n in range(len(values))] for start in (0, 1)
    )
    return is_counting or None


def _first_row(rows: Sequence[Row]) -> int:
    """Titles are sparser than the header under them. In doubt, no row is taken for one."""
    width = usual_width(rows[len(rows) // 2 :] if len(rows) > 2 else rows[::-1])
    _refuse_two_headers(rows)
    for at, row in enumerate(rows[:_MOST_TITLE_ROWS]):
        below = rows[at + 1 :]
        used = len({n for other in rows[at:] for n, cell in enumerate(other.cells) if cell.strip()})
        if below and _may_be_title(row, below, width, used):
            continue
        if at == 0 or (below and max(other.filled for other in below) == 1 < row.filled):
            return 0
        if _is_header(row, below) is False:
            return at if _stands_apart(rows[at - 1], row) and len(rows[0].cells) < width else 0
        _refuse_doubt(rows[at - 1], row, below, is_alone=at == 1)
        return at
    return 0


def _refuse_two_headers(rows: Sequence[Row]) -> None:
    """In a single column, a title is no sparser than a header."""
    if len(rows) < 3 or any(row.filled > 1 or len(row.cells) > 1 for row in rows):
        return
    title, header, *below = rows
    is_word = not (title.values or header.values or header.cells[0].strip() in PLACEHOLDERS)
    is_prose = " " in title.cells[0].strip() and not title.cells[0].startswith(("# ", "//"))
    is_name = _USUAL_NAME.fullmatch(header.cells[0].strip()) and not _USUAL_NAME.fullmatch(
        title.cells[0].strip()
    )
    stands_out = (
        _words_over_values(header, below)
        or _stands_apart(title, header)
        or (
            not _ADDRESS.fullmatch(header.cells[0])
            and all(_ADDRESS.fullmatch(r.cells[0]) for r in below)
        )
    )
    if is_word and is_prose and (is_name or stands_out):
        raise DataError(
            f"line {title.line} could be a title or the header. Set `skip_lines: "
            f"{header.line - 1}` or `skip_lines: {title.line - 1}`."
        )


def _stands_apart(above: Row, row: Row) -> bool:
    return row.line > above.line + 1 or above.cells[0].startswith(("#", "//"))


def _may_be_title(row: Row, below: Sequence[Row], width: int, used: int) -> bool:
    following = below[0]
    if row.cells[0].startswith(("# ", "//")) and (
        len(row.cells) != width or following.cells[0].startswith("# ")
    ):
        return True
    if used == 1:
        return False
    if row.filled == 1:
        # Over two columns, a name for the second alone is how an index is saved.
        return not (used == 2 and len(row.cells) == width and row.cells[-1].strip())
    is_sparse = row.filled < used and (len(row.cells) < width or row.filled <= max(2, used // 2))
    is_remark = row.values or row.cells[0].rstrip().endswith(":") or _stands_apart(row, following)
    is_sentence = len(row.cells) < width and all(cell.startswith(" ") for cell in row.cells[1:])
    is_over_a_header = (
        following.filled == used
        and not following.values
        and _words_over_values(following, below[1:])
    )
    return bool(is_sparse and (is_remark or is_sentence or is_over_a_header))


def _refuse_doubt(title: Row, row: Row, below: Sequence[Row], *, is_alone: bool) -> None:
    is_one_word = not any(" " in cell.strip() for cell in title.cells)
    is_clear = _stands_apart(title, row) or _words_over_values(row, below)
    is_prose = all(cell.startswith(" ") for cell in row.cells[1:])
    if (is_one_word or (is_alone and is_prose)) and not is_clear:
        raise DataError(
            f"line {title.line} could be a title or the header. Set `skip_lines: {title.line}` or "
            f"`skip_lines: 0`; for a single column, `delimiter: none`."
        )
