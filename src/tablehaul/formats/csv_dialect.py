"""How a CSV file separates and quotes its fields, as told or as its first records show."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

from tablehaul.codecs.text_scanner import Framer, Oddity
from tablehaul.config.files import ReadSettings
from tablehaul.formats.layout import SAMPLE_ROWS, Row, usual_width
from tablehaul.frozen import frozen

# Stands for the delimiter of a single column, and for one that Arrow cannot take.
UNIT_SEPARATOR = "\x1f"
_DELIMITERS = "\t;,|"


@frozen
class SampleRow(Row):
    end: int
    is_misquoted: bool


@frozen
class Dialect:
    delimiter: str
    quote: str = '"'
    escape: str = ""
    comment: str = ""
    trim: bool = False
    escapes_outside: bool | None = True  # quotes. None for no, as far as the first rows show

    @cached_property
    def framer(self) -> Framer:
        delimiter, quote, escape, comment = (
            part.encode() for part in (self.delimiter, self.quote, self.escape, self.comment)
        )
        return Framer(delimiter, quote, escape, comment, self.trim, self.escapes_outside)

    @cached_property
    def _field(self) -> re.Pattern[str]:
        delimiter, quote, escape = map(re.escape, (self.delimiter, self.quote, self.escape))
        escaped = f"{escape}.|" if escape else ""
        quoted = (
            f"{quote}(?:[^{quote}{escape}]++|{escaped}{quote}{quote})*+{quote}" if quote else "(?!)"
        )
        outside = escaped if self.escapes_outside else ""
        space = " *" if self.trim and self.delimiter[0] != " " else ""
        return re.compile(rf"(?s){space}({quoted}|(?:{outside}.)*?){space}({delimiter}|\Z)")

    def fields(self, record: bytes) -> Iterator[str]:
        """With their quotes. Only for the first records and odd ones, since it is slow."""
        for found in self._field.finditer(record.rstrip(b"\r\n").decode()):
            yield found[1]
            if not found[2]:
                return

    def may_join_lines(self, text: bytes, rows: list[SampleRow]) -> bool:
        """Whether it would have more rows, all of one width, if quotes meant nothing."""
        bare = replace(self, quote="").sample(text, 1, is_whole=True)
        return len(bare) > len(rows) and len({len(row.cells) for row in bare}) == 1

    def _unquoted(self, field: str) -> str:
        if self.quote and len(field) > 1 and field[0] == field[-1] == self.quote:
            field = field[1:-1].replace(self.quote * 2, self.quote)
        return re.sub(f"{re.escape(self.escape)}(.)", r"\1", field) if self.escape else field

    def sample(self, text: bytes, first_line: int, *, is_whole: bool) -> list[SampleRow]:
        ends, lines, widths, _ = self.framer.frame(text, is_whole)
        rows, start = [], 0
        for end, line, width in zip(
            *(a[: 50 * SAMPLE_ROWS].to_pylist() for a in (ends, lines, widths)), strict=True
        ):
            if width > 0 or width == Oddity.MISQUOTED:
                cells = [self._unquoted(f) for f in islice(self.fields(text[start:end]), 20_000)]
                if any(cell.strip() for cell in cells):
                    rows.append(SampleRow(first_line + line, cells, end, width < 0))
            if len(rows) == SAMPLE_ROWS or (len(rows) > 20 and end > 1 << 16):
                break
            start = end
        return rows


def find_dialect(text: bytes, settings: ReadSettings, preferred: str, *, is_whole: bool) -> Dialect:
    def rows_of(dialect: Dialect) -> list[SampleRow]:
        return dialect.sample(text, 1, is_whole=is_whole)

    def fit(dialect: Dialect) -> tuple[float, ...]:
        rows = rows_of(dialect)
        width = usual_width(rows[len(rows) // 2 :]) if rows else 0
        start = next((at for at, row in enumerate(rows) if len(row.cells) == width), 0)
        good: float = sum(len(row.cells) == width and not row.is_misquoted for row in rows)
        if dialect.delimiter != settings.delimiter and dialect.delimiter != UNIT_SEPARATOR:
            # One column of words or of decimals, under its name.
            is_one_column = (
                start == 1 == len(rows[0].cells)
                and rows[1].line == 2
                and (good == 1 or bool(rows[1].values))
            )
            if width < 2 or is_one_column:
                width = len(rows[0].cells) if rows else 0
                good = sum(len(row.cells) == width and not row.is_misquoted for row in rows) / 2
            if width < 2:
                return (0.0,)
        is_prose = dialect.delimiter == "," and not re.search(
            rb"(?<!\d),(?! )|,(?![\d ])", text[: 1 << 16]
        )
        return good / max(len(rows), 1), not is_prose, width, dialect.delimiter == preferred

    plain = Dialect(
        settings.delimiter or UNIT_SEPARATOR,
        '"' if settings.quote is None else settings.quote,
        # To call the quote the escape is a way of saying that it is doubled.
        (settings.escape or "").replace('"' if settings.quote is None else settings.quote, ""),
        settings.comment or "",
        bool(settings.trim),
        settings.escape_outside_quotes,
    )
    candidates = [plain]
    if settings.delimiter is None:
        candidates = [replace(plain, delimiter=d) for d in _DELIMITERS if d.encode() in text]
    if settings.trim is None:
        candidates = [replace(d, trim=_is_padded(rows_of(d))) for d in candidates]
    if settings.escape is None and b'\\"' in text:
        anywhere = [replace(d, escape="\\") for d in candidates]
        # Spark and DuckDB escape only within quotes, and leave a bare \\server as it is.
        within = [replace(d, escapes_outside=None) for d in anywhere if d.escapes_outside]
        candidates += [
            d for d in within if Oddity.BARE_ESCAPE not in _widths(d, text, is_whole)
        ] + anywhere
    if settings.quote is None:
        candidates += [
            replace(d, quote="'") for d in candidates if b"'" in text and b'"' not in text
        ]
        candidates += [
            replace(d, quote="") for d in candidates if d.delimiter == "\t" and b'"' in text
        ]
    scores = {dialect: fit(dialect) for dialect in candidates}
    # Only a dialect under which every row is sound can outweigh the usual one.
    believable = [
        d
        for d in candidates
        if scores[d][0] > (0 if (d.quote, d.escape) == (plain.quote, plain.escape) else 0.999)
    ]
    best = max(believable, key=scores.__getitem__, default=plain)
    # The first escape may lie below the first rows.
    escaped = [d for d in believable if d.escape != best.escape and scores[d] >= scores[best]]
    if escaped and Oddity.MISQUOTED in _widths(best, text, is_whole):
        return next(
            (d for d in escaped if Oddity.MISQUOTED not in _widths(d, text, is_whole)), best
        )
    return best


def may_keep_escapes(dialect: Dialect, text: bytes) -> bool:
    """Whether backslashes that it takes for text look like escapes."""
    if dialect.escape:
        return dialect.escapes_outside is None and b"\\\\" in text
    return b'\\"' in text and not re.search(rb'(?<!\\)"', text)


def _widths(dialect: Dialect, text: bytes, is_whole: bool) -> set[int]:
    return set(dialect.framer.frame(text, is_whole)[2].unique().to_pylist())


def _is_padded(rows: list[SampleRow]) -> bool:
    """Only if the header is too, since a value's own spaces must stay."""
    wide = [row for row in rows if len(row.cells) > 1]
    if (
        len(rows) > 1
        and len(rows[0].cells) == 1
        and rows[1].line == rows[0].line + 1
        and not any(row.values for row in rows)
    ):
        return False  # perhaps one column of sentences
    padded = [any(cell != cell.strip(" ") for cell in row.cells) for row in wide]
    return len(wide) > 1 and padded[0] and sum(padded[1:]) >= 0.9 * (len(wide) - 1)
