"""One column of records: what its values are, and turning them into the type chosen for it."""

import threading
from dataclasses import replace

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.config.tables import ColumnSettings
from tablehaul.connectors.records.nesting import common_type, conformed
from tablehaul.errors import DataError, SampleMisled
from tablehaul.formats.base import Cells, Kind
from tablehaul.formats.batches import json_text
from tablehaul.formats.headings import names_a_label, names_a_list, names_an_amount
from tablehaul.formats.types import of_arrow
from tablehaul.schema.types import (
    BINARY,
    INSTANT,
    LOCAL_TIME,
    ValueType,
    decimal,
    holds,
    is_plain_text,
)
from tablehaul.spelling import moments, numbers
from tablehaul.spelling.arrays import some
from tablehaul.spelling.printing import as_text
from tablehaul.spelling.reading import (
    Spelling,
    can_be_read,
    family_of,
    is_moment,
    is_number,
    misread,
    read_values,
    suits,
)
from tablehaul.spelling.strftime import local_times
from tablehaul.spelling.survey import MEASURED_TEXT, TOO_MANY_DIGITS, Habits, Survey, Verdict

_JSON = ValueType(pa.string(), "json", measured=True)
_NUMBER = ValueType(pa.string(), "number")
_FLOAT_DIGITS = 15
_MAY_BE_VERSIONS = f'1.10 may not be 1.1 there; for numbers, give it the `format` "{numbers.POINT}"'
_MAY_BE_LISTS = f'its commas may divide lists; for numbers, give it the `format` "{numbers.COMMA}"'


class RecordColumn:
    def __init__(
        self, name: str, settings: ColumnSettings, *, is_key: bool = False, zone: str | None = None
    ) -> None:
        """`zone` is the table's, which unlike a column's own leaves dates as they are."""
        self.name, self._is_key = name, is_key
        self._is_label = is_key or names_a_label(name)
        self.survey = Survey(may_be_versions=not names_an_amount(name))
        self.has_values, self.example = False, ""
        self._is_declared = False
        self._format, self._zone = settings.format, settings.timezone or zone
        self._has_own_zone = bool(settings.timezone)
        self._kinds: set[Kind] = set()
        self._has_blank_strings = False
        self._typed: dict[ValueType, None] = {}  # in order, as the fields of structs will be
        self._lock = threading.Lock()
        self._habits = Habits()
        self.verdict = Verdict(MEASURED_TEXT)
        self.type, self.spelling = MEASURED_TEXT, Spelling()

    def add(self, cells: Cells) -> None:
        values = cells.values
        self.has_values = self.has_values or values.null_count < len(values)
        if cells.type is not None:
            self._typed[_narrowed(cells)] = None
            return
        if not self.example and values.null_count < len(values):
            self.example = str(values.drop_null()[0])
        self._kinds |= cells.kinds
        self._has_blank_strings |= "string" in cells.kinds and some(
            pc.equal(pc.utf8_trim_whitespace(values), "")
        )
        family = self._format and family_of(self._format)
        if self._format and family != "boolean":
            # What is not in the stated format is a bad row, and has no say in the type.
            values = (numbers if family == "number" else moments).to_plain(
                pc.utf8_trim_whitespace(values), self._format
            )
        if "nested" not in self._kinds:
            self.survey.add(values, are_numbers="written" not in cells.kinds)

    @property
    def speaks_for_its_file(self) -> bool:
        """Whether its decimal mark says something about the other columns'."""
        return (
            not self._format
            and self._kinds - {"number"} == {"written"}
            and len(self.survey.numbers.missed) == 1
        )

    @property
    def is_untyped(self) -> bool:
        """Whether its spelling is for us to find."""
        return not (self._format or self._typed or "nested" in self._kinds)

    @property
    def has_numbers_as_text(self) -> bool:
        return (
            self.type.is_text
            and self._kinds == {"string"}
            and self.survey.numbers.seen
            and numbers.POINT not in self.survey.numbers.missed
        )

    @property
    def has_borrowed_mark(self) -> bool:
        rivals = self.survey.numbers
        return (
            self.verdict.format in rivals.formats
            and rivals.differ
            and not (rivals.proven or self._habits.mark)
        )

    @property
    def is_respelled(self) -> bool:
        if pa.types.is_integer(self.type.arrow) or pa.types.is_date32(self.type.arrow):
            return bool(self.spelling.format) or self.survey.has_other_dates
        return self.survey.has_values and not is_plain_text(self.type)

    def decide(self, habits: Habits) -> None:
        is_own_number = self._format or self._kinds & {"number", "float"}
        has_zone = self._has_own_zone or bool(self._zone and self.survey.has_local_times)
        self._habits = replace(
            habits, mark=numbers.POINT if is_own_number else habits.mark, has_zone=has_zone
        )
        self.verdict = self._verdict()
        self.type = self.verdict.type
        self.spelling = Spelling(self._format or self.verdict.format, self._zone)

    def _verdict(self) -> Verdict:
        verdict = self._of_text()
        types = [
            *map(self._in_its_zone, self._typed),
            *[verdict.type] * (self.survey.has_values or "nested" in self._kinds),
        ]
        if not self._typed:
            return verdict
        common: ValueType | None = types[0]
        for type in types[1:]:
            common = common and common_type(common, type)
        if common is None or common.kind == "number":
            return Verdict(MEASURED_TEXT, remark="its files disagree on its type")
        if pa.types.is_nested(common.arrow):
            # What no file has a value for becomes text, as a column does.
            common = replace(common, arrow=of_arrow(common.arrow).arrow)
        return Verdict(common, verdict.format)

    def _in_its_zone(self, type: ValueType) -> ValueType:
        if self._zone and pa.types.is_timestamp(type.arrow) and not type.arrow.tz:
            return ValueType(pa.timestamp("ns", "UTC") if type.arrow.unit == "ns" else INSTANT)
        return ValueType(INSTANT) if self._has_own_zone and pa.types.is_date32(type.arrow) else type

    def _of_text(self) -> Verdict:
        kinds, survey = self._kinds, self.survey
        if self._format:
            return Verdict(self._type_by_format(self._format))
        if "nested" in kinds:
            return Verdict(_JSON)
        if (
            "float" in kinds
            and kinds <= {"float", "number"}
            and ("number" not in kinds or survey.digits(None)[0] <= _FLOAT_DIGITS)
        ):
            return Verdict(ValueType(pa.float64(), measured=True))
        families = {"moment"} if "string" in kinds else {"number", "moment", "boolean"}
        verdict = survey.verdict(() if self._has_blank_strings else families, self._habits)
        arrow = (verdict.otherwise or verdict).type.arrow
        if self._is_label and "number" not in kinds and pa.types.is_decimal(arrow) and arrow.scale:
            if self._is_id_with_a_point(verdict):
                return Verdict(
                    ValueType(pa.int64(), measured=True), verdict.format or numbers.POINT
                )
            return Verdict(MEASURED_TEXT, remark=None if self._is_key else _MAY_BE_VERSIONS)
        if verdict.format != numbers.COMMA:
            return verdict
        if "number" in kinds:
            return Verdict(MEASURED_TEXT)
        is_odd = self._habits.commas_divide and not names_an_amount(self.name)
        if (is_odd or names_a_list(self.name)) and not self._habits.mark:
            return Verdict(MEASURED_TEXT, remark=_MAY_BE_LISTS, otherwise=verdict)
        return verdict

    def _is_id_with_a_point(self, verdict: Verdict) -> bool:
        """As 1.0, which another file spells 1."""
        whole, scale = self.survey.digits(verdict.format)
        is_whole = scale == 1 and not self.survey.has_fractions
        is_id = not names_a_label(self.name) or self.name.lower().endswith("code")
        return self._is_key and is_id and is_whole and numbers.has_room(pa.int64(), whole, 0)

    def _type_by_format(self, format: str) -> ValueType:
        family = family_of(format)
        if family == "boolean":
            return ValueType(pa.bool_())
        stated = moments.type_of(format) if family == "moment" else None
        if stated and not (self._zone and pa.types.is_timestamp(stated.arrow)):
            return stated
        if stated:
            return ValueType(INSTANT)
        found = self.survey.verdict({family}, self._habits).type
        return (
            found
            if self.survey.has_values
            else ValueType(pa.int64() if family == "number" else pa.date32(), measured=True)
        )

    def aim_at(self, goal: ValueType, *, strictly: bool, is_sample: bool) -> None:
        """Strictly, a value that is not of the type is a bad row. Otherwise none may be."""
        survey, arrow = self.survey, goal.arrow
        had_tenths = pa.types.is_decimal(arrow) and arrow.scale == 1 and not strictly
        if had_tenths and survey.has_a_tenth_version and not (self._format or self._habits.mark):
            self.verdict = Verdict(MEASURED_TEXT, remark=_MAY_BE_VERSIONS)
            self.type = self.verdict.type
            return
        if self.verdict.otherwise and is_number(arrow):
            self.decide(replace(self._habits, mark=survey.mark(self._habits)))
        if goal.kind == "json" and not strictly and self._kinds and not self._typed:
            self._kinds.add("nested")
            self.type = _JSON
            return
        if pa.types.is_nested(arrow) and not (strictly or survey.has_values or self._kinds):
            if all(common_type(goal, type) == goal for type in self._typed):
                self.type = goal
            return
        if not can_be_read(arrow):
            # The destination reads such text itself.
            self.type = (
                replace(goal, arrow=pa.string(), kind="opaque")
                if strictly and not holds(goal, self.type)
                else self.type
            )
            return
        arrow = pa.float64() if goal.kind == "number" else arrow
        format = self._format if self._format and suits(self._format, arrow) else None
        if (
            not format
            and (is_number(arrow) or is_moment(arrow))
            and (strictly or self.verdict.is_ambiguous)
        ):
            rivals = survey.numbers if is_number(arrow) else survey.dates
            format = (
                survey.mark(self._habits) if is_number(arrow) else rivals.choice(self._habits.order)
            )
            if is_sample and (
                format is None or (self._habits.commas_are_likely and not rivals.proven)
            ):
                raise SampleMisled
            if format is None:
                options = " or ".join(f'"{option}"' for option in rivals.formats)
                raise DataError(
                    f"column {self.name!r} is to be {goal}, but its values can be read in two "
                    f"ways. Give it the `format` {options}."
                )
            format = format if rivals.differ or rivals.proven else None
        if strictly or self._all_fit(goal):
            self._is_declared = strictly
            self.type, self.spelling = (
                goal,
                Spelling(format or (None if strictly else self.spelling.format), self._zone),
            )

    def _all_fit(self, goal: ValueType) -> bool:
        arrow, own = goal.arrow, self.type.arrow
        if pa.types.is_date32(own) and (arrow == LOCAL_TIME or (arrow == INSTANT and self._zone)):
            return not self._typed
        if self._typed or self._format or self._has_blank_strings or "nested" in self._kinds:
            return False
        if own == pa.float64() and goal.kind == "number":
            self.type = self.survey.verdict({"number"}, self._habits).type
        if goal.kind == "number" and self.verdict.remark == TOO_MANY_DIGITS:
            self.spelling = Spelling(mark := self.survey.mark(self._habits))
            whole, scale = self.survey.digits(mark)
            return holds(goal, decimal(whole + scale, scale))
        if self.survey.is_blank or goal.is_text:
            return self.survey.is_blank and not is_plain_text(goal)
        if (
            arrow in (pa.bool_(), pa.int8())
            and self.survey.are_boolean_words
            and "string" not in self._kinds
        ):
            self.spelling = Spelling()
            return True
        if own == pa.float64() and numbers.is_exact(arrow):
            # Python's floats, where earlier ones happened to be whole.
            self.type = self.survey.verdict({"number"}, self._habits).type
            own = self.type.arrow
        if arrow == pa.float64() and numbers.is_exact(own):
            return sum(self.survey.digits(self.verdict.format)) <= _FLOAT_DIGITS
        if is_number(arrow) and numbers.is_exact(own):
            return numbers.has_room(arrow, *self.survey.digits(self.verdict.format))
        return False

    def text(self, cells: Cells, wanted: ValueType, *, as_written: bool = True) -> pa.Array:
        values = cells.as_written if as_written and cells.as_written is not None else cells.values
        if wanted == BINARY or (pa.types.is_binary(values.type) and not wanted.is_text):
            return values if pa.types.is_binary(values.type) else as_text(values).cast(pa.binary())
        return json_text(cells) if "nested" in self._kinds else as_text(values)

    def as_its_clock_showed(self, values: pa.Array) -> pa.Array:
        """A `filter` goes by the source's values, which had no zone."""
        had_none = self._has_own_zone or self._format or self.survey.has_local_times
        had_none = had_none or any(self._in_its_zone(type) != type for type in self._typed)
        if self._zone and had_none and values.type == INSTANT:
            return local_times(values, self._zone)
        return values

    def stays_as_written(self, target: ValueType) -> bool:
        """Not if the column is text only because the destination lacks the type."""
        return not self._is_declared and target.kind != "number"

    def carried_as_text(self, cells: Cells, values: pa.Array, *, is_matched: bool) -> pa.Array:
        """The scale differs from load to load. Where rows are matched, 1.50 has to equal 1.5."""
        if self._is_declared:
            return as_text(values)
        if is_matched or self._is_key:
            return numbers.without_last_zeros(as_text(values))
        return as_text(values) if cells.type else read_values(cells.values, _NUMBER, self.spelling)

    def convert(self, cells: Cells, *, is_sample: bool) -> tuple[pa.Array, list[int]]:
        """The values in the column's type, and the rows whose values are not of it."""
        type, values = self.type, cells.values
        if pa.types.is_nested(type.arrow) and cells.type and common_type(type, cells.type) == type:
            return conformed(values, type.arrow), []
        if cells.type is not None and not type.is_text and holds(type, _narrowed(cells)):
            return values.cast(type.arrow), []
        if cells.type == type:
            return values, []
        if values.null_count == len(values):
            return pa.nulls(len(values), type.arrow), []
        text = self.text(
            cells, type if type.is_text else MEASURED_TEXT, as_written=is_plain_text(type)
        )
        if type.is_text and type.length is None and (type.kind is None or type == _JSON):
            return text, []
        if is_sample and cells.type is None and is_number(type.arrow):
            may_tell = self.survey.may_be_versions and getattr(type.arrow, "scale", 0) > 1
            is_plain = self.spelling.format in (None, numbers.POINT)
            if is_plain and (quick := numbers.read_if_plain(text, type.arrow)) is not None:
                if may_tell and not self._is_declared:
                    self._reconsider(cells)
                return quick, []
            self._reconsider(cells)
        spelling = replace(self.spelling, is_presumed=is_sample and not self._is_declared)
        converted = read_values(
            text, type, spelling if cells.type is None else Spelling(zone=self._zone)
        )
        return converted, misread(text, converted, type)

    def _reconsider(self, cells: Cells) -> None:
        """1.000 can be read as a whole number, but may say something else about the column."""
        with self._lock:
            mark = self.survey.mark(self._habits)
            self.add(cells)
            if self._verdict().type != self.verdict.type or self.survey.mark(self._habits) != mark:
                raise SampleMisled

    def is_like_sample(self, cells: Cells) -> bool:
        if cells.type is not None:
            return _narrowed(cells) in self._typed
        if self.survey.is_blank and not self._format and "nested" not in self._kinds:
            has_news = cells.values.null_count < len(cells.values) and some(
                pc.not_equal(pc.utf8_trim_whitespace(cells.values), "")
            )
            return not has_news
        is_blank_string = (
            "string" in cells.kinds
            and not self.type.is_text
            and some(pc.equal(pc.utf8_trim_whitespace(cells.values), ""))
        )
        return cells.kinds <= self._kinds and not is_blank_string


def _narrowed(cells: Cells) -> ValueType:
    """pandas writes nanoseconds, which few destinations have, even where there are none."""
    assert cells.type is not None
    arrow = cells.type.arrow
    if getattr(arrow, "unit", None) != "ns":
        return cells.type
    micros = pa.timestamp("us", arrow.tz) if pa.types.is_timestamp(arrow) else pa.time64("us")
    try:
        cells.values.cast(micros)
    except pa.ArrowInvalid:
        return cells.type
    return ValueType(micros)
