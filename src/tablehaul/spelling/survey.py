"""Finding the narrowest type that keeps every value of a column of text."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

import pyarrow as pa

from tablehaul import compute as pc
from tablehaul.codecs.text_scanner import measure_numbers
from tablehaul.frozen import frozen
from tablehaul.schema.types import INSTANT, LOCAL_TIME, MAX_DIGITS, ValueType
from tablehaul.spelling import moments, numbers
from tablehaul.spelling.arrays import some, trimmed
from tablehaul.spelling.reading import BOOLEAN_WORDS, Spelling, read_values

MEASURED_TEXT = ValueType(pa.string(), measured=True)
FINER_THAN_MICROSECONDS = "its times are finer than microseconds"
TOO_MANY_DIGITS = f"it needs over {MAX_DIGITS} digits; `type: double` would round"
PLACEHOLDERS = ("NA", "N/A", "n/a", "NULL", "null", "None", "\\N", "#N/A", "NaN", "nan", "-")
# Telephone numbers, IP addresses, and codes such as 12E3.
_ONLY_LOOKS_LIKE_A_NUMBER = r"^(\+[\d ]+|\(\d+\)|\d+-|\d+[eE]\d+|([12]?\d?\d\.){3}[12]?\d?\d)$"
# A list such as 101,102,103 or a telephone number, unless another value is plainly an amount.
_THREES = r"^\d{3}(,\d{3})*$|^\d{3}([ .]\d{3})*$"
_SPACED = r"^\d{1,2}( \d{3}){2,}$"
_VERSION = r"^\d{1,4}(\.(0|[1-9]\d{0,2}))?$"
_SHORT_YEAR = r"^\d\d?[-/.](\d\d?|[A-Za-z]{3})[-/.]\d\d($| )"
_ISO_DATE = r"^\d{4}-\d\d-\d\d"
_ONE_GROUP = len("123")
_GLANCE, _FIRST_VALUES = 32, 1000
_ANY_BOOLEAN = {word for pair in BOOLEAN_WORDS for word in pair}


@frozen
class Verdict:
    type: ValueType
    format: str | None = None
    remark: str | None = None  # why it is text
    is_ambiguous: bool = False
    # More values could narrow the type, as they can always widen it.
    is_open: bool = False
    otherwise: "Verdict | None" = None  # if the table has the column as a number already


@frozen
class Habits:
    """The formats to presume where a column's own values allow both."""

    mark: str | None = None
    order: str | None = None
    others_mark: str | None = None  # that of the other columns
    commas_are_likely: bool = False  # so that 1.234 is in doubt too
    commas_are_possible: bool = False  # they do not divide the fields
    commas_divide: bool = False  # they divide the fields, and other columns have a decimal point
    has_zone: bool = False  # the user has said where times with none are


@dataclass
class Rivals:
    """Two formats that read some texts differently, and what the values say for each."""

    formats: tuple[str, str]
    to_plain: Callable[[pa.Array, str], pa.Array]
    missed: set[str] = field(default_factory=set)  # some value is not in it
    proven: set[str] = field(default_factory=set)  # some value is in it alone
    differ: bool = False
    seen: bool = False
    fitting: int = 0
    strays: int = 0  # in neither
    stray: str | None = None

    def add(self, text: pa.Array) -> dict[str, pa.Array]:
        glance = text.slice(0, _GLANCE)
        if not self.seen and not any(
            some(self.to_plain(glance, f).is_valid()) for f in self.formats
        ):
            self.missed.update(self.formats)
            return {}
        self.seen = True
        one, other = plain = [self.to_plain(text, format) for format in self.formats]
        strays = text.filter(pc.and_(one.is_null(), other.is_null()))
        self.fitting += len(text) - len(strays)
        self.strays += len(strays)
        self.stray = self.stray or (strays[0].as_py() if len(strays) else None)
        self.differ |= some(pc.not_equal(one, other))
        for format, own, rival in zip(self.formats, plain, reversed(plain), strict=True):
            if own.null_count:
                self.missed.add(format)
            if some(pc.and_(own.is_valid(), rival.is_null())):
                self.proven.add(format)
        return dict(zip(self.formats, plain, strict=True))

    def choice(self, presumed: str | None) -> str | None:
        """None if the choice matters and nothing settles it."""
        if len(self.proven) == 1:
            return next(iter(self.proven))
        return presumed or (None if self.differ else self.formats[0])


class Survey:
    def __init__(self, *, may_be_versions: bool = True) -> None:
        self.has_values = False
        self.has_other_dates = False  # than those of ISO 8601
        self.has_fractions = False  # other than the .0 that pandas writes after whole numbers
        self.numbers = Rivals((numbers.POINT, numbers.COMMA), numbers.to_plain)
        self.dates = Rivals((moments.DAY_FIRST, moments.MONTH_FIRST), moments.to_plain)
        self._digits = dict.fromkeys(self.numbers.formats, (0, 0))
        self._fits_bigint = self._are_clocks = self._have_short_years = self._are_plain = True
        self._may_be_codes = True
        self._has_bare_hundreds = self._has_padded_thousands = False
        self._lengths: set[int] = set()  # of the values, for as long as they may be codes
        self.may_be_versions = may_be_versions
        self._versions: set[str] = set()  # for as long as they may be
        self._date_forms: set[str] = set()
        self._words: set[str] = set()
        self._placeholder: str | None = None

    def add(self, text: pa.Array, *, are_numbers: bool = False) -> None:
        """`are_numbers`: the format itself says so, as JSON can."""
        # Once the first values have shown what they are, the others can go the quick way.
        is_new = not self.has_values and len(text) > 2 * _FIRST_VALUES
        for part in (text[:_FIRST_VALUES], text[_FIRST_VALUES:]) if is_new else (text,):
            self._add(part, are_numbers)

    def _add(self, text: pa.Array, are_numbers: bool) -> None:
        if (
            self._is_surely_text
            or self._add_plain_numbers(text)
            or self._are_like_earlier_dates(text)
        ):
            return
        text = pc.unique(trimmed(text).drop_null())
        is_placeholder = pc.is_in(text, pa.array(PLACEHOLDERS))
        if some(is_placeholder):
            self._placeholder = text.filter(is_placeholder)[0].as_py()
            text = text.filter(pc.invert(is_placeholder))
        if not len(text):
            return
        self.has_values = True
        if len(self._words) <= 2 or self._words <= _ANY_BOOLEAN:
            self._words.update(pc.utf8_lower(text.slice(0, _GLANCE)).to_pylist())
        self._add_numbers(text, are_numbers)
        if not self.dates.seen and pc.all(pc.ascii_is_decimal(text)).as_py():
            self.dates.missed.update(self.dates.formats)
            self._are_clocks = self._have_short_years = False
            return
        for plain in self.dates.add(text).values():
            self._date_forms |= _date_forms(plain)
        if self.dates.seen and not self.has_other_dates:
            self.has_other_dates = some(pc.invert(pc.match_substring_regex(text, _ISO_DATE)))
        self._are_clocks = self._are_clocks and all(
            not read_values(part, ValueType(pa.time64("us")), Spelling()).null_count
            for part in (text.slice(0, 1), text)
        )
        self._have_short_years = self._have_short_years and not some(
            pc.invert(pc.match_substring_regex(text, _SHORT_YEAR))
        )

    @property
    def is_blank(self) -> bool:
        return not self.has_values and self._placeholder is None

    @property
    def _is_surely_text(self) -> bool:
        has_no_rivals = not self.numbers.seen and not self.dates.seen
        is_nothing_else = not (self._are_clocks or self._have_short_years) and len(self._words) > 2
        return (
            self.has_values
            and has_no_rivals
            and is_nothing_else
            and not self._words <= _ANY_BOOLEAN
        )

    def _add_plain_numbers(self, text: pa.Array) -> bool:
        """The quick way, once the column is known to hold numbers with a point."""
        is_known = self.numbers.seen and len(self._words) > 2 and len(self.dates.missed) == 2
        found = measure_numbers(text) if is_known and not self._are_clocks else None
        if found is None or found[0] > 18:
            return False
        if (found[1] or self.numbers.differ) and self.numbers.proven != {numbers.POINT}:
            return False
        if found[1]:
            self._add_codes(text)
            self._add_versions(text)
        else:
            self._lengths.add(_ONE_GROUP)
        for format, digits in self._digits.items():
            self._digits[format] = max(digits[0], found[0]), max(digits[1], found[1])
        return True

    @property
    def has_local_times(self) -> bool:
        return "local" in self._date_forms

    def _are_like_earlier_dates(self, text: pa.Array) -> bool:
        forms = {"zoned": INSTANT, "local": LOCAL_TIME, "date": pa.date32()}
        arrow = next((arrow for form, arrow in forms.items() if form in self._date_forms), None)
        return arrow is not None and moments.read_if_plain(text, ValueType(arrow)) is not None

    def _add_codes(self, text: pa.Array) -> None:
        if not self._may_be_codes:
            return
        # A bare number may as well be a list of one.
        is_bare = pc.ascii_is_decimal(text)
        if some(is_bare):
            self._lengths.add(_ONE_GROUP)
            text = text.filter(pc.invert(is_bare))
        is_code = pc.match_substring_regex(text, f"{_THREES}|{_SPACED}")
        self._may_be_codes = not some(pc.or_(pc.invert(is_code), pc.ends_with(text, "000")))
        self._lengths |= set(pc.unique(pc.binary_length(text)).drop_null().to_pylist())

    @property
    def _are_codes(self) -> bool:
        is_uniform = len(self._lengths) == 1 or all(n % 4 == 3 for n in self._lengths)
        return self._may_be_codes and is_uniform and max(self._lengths, default=0) > len("123 456")

    def _add_versions(self, text: pa.Array) -> None:
        if not self.has_fractions:
            self.has_fractions = some(pc.match_substring_regex(text, r"[.,]([^0]|0.|$)"))
        if not self.may_be_versions:
            return
        dotted = pc.unique(text.filter(pc.match_substring(text, ".")))
        self.may_be_versions = not some(pc.invert(pc.match_substring_regex(dotted, _VERSION)))
        self._versions = {*self._versions, *dotted.to_pylist()} if self.may_be_versions else set()

    @property
    def has_a_tenth_version(self) -> bool:
        return any(version.endswith(".10") for version in self._versions)

    def _telling_versions(self) -> tuple[str, str] | None:
        """Two that would be one number, or that follow each other only as versions."""
        for version in sorted(each for each in self._versions if each.endswith("0")):
            first, second = version.split(".")
            for other in (f"{first}.{second[:-1]}", f"{first}.9" if second == "10" else ""):
                if other in self._versions:
                    return other, version
        return None

    def _add_numbers(self, text: pa.Array, are_numbers: bool) -> None:
        self._add_codes(text)
        if not (are_numbers or self.numbers.proven):
            self._has_bare_hundreds |= some(pc.match_substring_regex(text, r"^[1-9]\d{0,2}$"))
            self._has_padded_thousands |= some(pc.match_substring_regex(text, r"\.\d\d0$"))
        self.may_be_versions &= not are_numbers
        self._add_versions(text)
        whole_numbers = measure_numbers(text)
        self._are_plain &= whole_numbers is not None
        if whole_numbers is not None and not whole_numbers[1]:
            self.numbers.seen = True
            self.numbers.fitting += len(text)
            spelled = dict.fromkeys(self.numbers.formats, text)
        else:
            spelled = self.numbers.add(text)
            if (
                spelled
                and not are_numbers
                and some(pc.match_substring_regex(text, _ONLY_LOOKS_LIKE_A_NUMBER))
            ):
                self.numbers.missed.update(self.numbers.formats)
        for format, plain in spelled.items():
            whole, scale = measure_numbers(plain) or (0, 0)
            self._digits[format] = (
                max(self._digits[format][0], whole),
                max(self._digits[format][1], scale),
            )
            if whole == 19 and not scale:
                self._fits_bigint &= (
                    numbers.read(plain, pa.int64(), numbers.POINT).null_count == plain.null_count
                )

    def mark(self, habits: Habits) -> str | None:
        # No program writes 980 beside 12.000, unless that is twelve thousand.
        is_grouped = (
            habits.commas_are_possible and self._has_bare_hundreds and self._has_padded_thousands
        )
        is_usual = self._are_plain and not (habits.commas_are_likely or is_grouped)
        usual = numbers.POINT if is_usual else None
        return self.numbers.choice(habits.mark or usual or habits.others_mark)

    def verdict(self, families: Collection[str], habits: Habits) -> Verdict:
        found = Verdict(MEASURED_TEXT)
        if not self.has_values:
            return replace(found, is_open=self._placeholder is None)
        if "number" in families and len(self.numbers.missed) < 2:
            found = self._number(self.mark(habits))
            if self._are_codes and not (habits.mark or found.type.is_text):
                remark = (
                    "its groups of digits could be numbers, or lists or codes; for numbers, give "
                    f'it the `format` "{found.format or numbers.POINT}"'
                )
                return Verdict(MEASURED_TEXT, remark=remark, is_open=True, otherwise=found)
            if found.format is None and not habits.mark and (pair := self._telling_versions()):
                remark = (
                    f"it holds {' and '.join(pair)}, which could be versions; for numbers, give "
                    f'it the `format` "{numbers.POINT}"'
                )
                return Verdict(MEASURED_TEXT, remark=remark, is_open=True, otherwise=found)
        elif "moment" in families and len(self.dates.missed) < 2:
            found = self._date(self.dates.choice(habits.order), habits.has_zone)
        elif "moment" in families and self._are_clocks:
            found = Verdict(ValueType(pa.time64("us"), measured=True))
        elif "moment" in families and self._have_short_years:
            return replace(
                found, remark="its dates have no century; give it a `format`, such as %d/%m/%y"
            )
        elif near := self._near_miss(families):
            return replace(found, remark=near)
        elif "boolean" in families:
            found = self._boolean()
        if self._placeholder is None or found.type.is_text:
            return found
        remark = f"it holds {self._placeholder}; if that means no value, set `null_text`"
        return Verdict(MEASURED_TEXT, remark=remark)

    def _near_miss(self, families: Collection[str]) -> str | None:
        """Such as a row of totals or of units."""
        for family, what, rivals in (
            ("number", "number", self.numbers),
            ("moment", "date", self.dates),
        ):
            if family in families and rivals.stray and rivals.strays * 3 <= rivals.fitting:
                return f"it holds {rivals.stray[:40]!r}, which is no {what}"
        return None

    def digits(self, format: str | None) -> tuple[int, int]:
        return self._digits[format or numbers.POINT]

    def _number(self, format: str | None) -> Verdict:
        if format is None:
            remark = (
                f"its numbers could have a decimal point or a decimal comma; give it the `format` "
                f'"{numbers.POINT}" or "{numbers.COMMA}"'
            )
            return Verdict(MEASURED_TEXT, remark=remark, is_ambiguous=True, is_open=True)
        whole, scale = self._digits[format]
        if whole + scale > MAX_DIGITS:
            return Verdict(MEASURED_TEXT, remark=TOO_MANY_DIGITS)
        arrow = pa.decimal128(18 if whole + scale <= 18 else MAX_DIGITS, scale)
        if not scale and whole <= 19 and self._fits_bigint:
            arrow = pa.int64()
        is_plain = (self._are_plain and format == numbers.POINT) or not (
            self.numbers.differ or self.numbers.proven
        )
        is_presumed = self.numbers.differ and not self.numbers.proven and not is_plain
        return Verdict(
            ValueType(arrow, measured=True), None if is_plain else format, is_open=is_presumed
        )

    def _date(self, format: str | None, has_zone: bool) -> Verdict:
        forms = self._date_forms
        if has_zone:
            forms = forms & {"fine"} | {"zoned"}
        if format is None:
            remark = (
                "its dates could be day first or month first; give it the `format` day_first or "
                "month_first"
            )
            return Verdict(MEASURED_TEXT, remark=remark, is_ambiguous=True, is_open=True)
        if "fine" in forms:
            return Verdict(MEASURED_TEXT, remark=FINER_THAN_MICROSECONDS)
        if "zoned" in forms and len(forms) > 1:
            return Verdict(
                MEASURED_TEXT,
                remark="only some of its times name a zone; give it a `timezone`, with --rebuild",
            )
        arrow = INSTANT if "zoned" in forms else LOCAL_TIME if "local" in forms else pa.date32()
        matters = self.dates.proven or self.dates.differ
        return Verdict(ValueType(arrow, measured=True), format if matters else None)

    def _boolean(self) -> Verdict:
        for pair in BOOLEAN_WORDS[:-1]:
            # Alone, F may be a sex and NO a country.
            if self._words == set(pair) or (self._words < set(pair) and pair[0] == "true"):
                return Verdict(ValueType(pa.bool_(), measured=True), "/".join(pair))
            if self._words < set(pair):
                return Verdict(MEASURED_TEXT, is_open=True)
        return Verdict(MEASURED_TEXT)

    @property
    def are_boolean_words(self) -> bool:
        return self._placeholder is None and self._words <= _ANY_BOOLEAN


def _date_forms(plain: pa.Array) -> set[str]:
    tests = {
        "date": "^.{10}$",
        "local": r" [\d:.]+$",
        "zoned": f" .*{moments.ZONE}",
        "fine": r"\.\d{7}",
    }
    return {form for form, test in tests.items() if some(pc.match_substring_regex(plain, test))}
