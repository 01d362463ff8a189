"""The types of written values: found from all of them, or declared."""

from datetime import UTC, date, datetime, time
from decimal import Decimal

import openpyxl
import pytest

import tablehaul
from tests.loads import Loads


def column(*values):
    return "id,v\n" + "".join(f'{n},"{v}"\n' for n, v in enumerate(values))


def instant(*parts):
    return datetime(*parts, tzinfo=UTC)


D = Decimal


@pytest.mark.parametrize(
    ("texts", "type", "values"),
    [
        (["1", "-2", " 3 ", ""], "BIGINT", [1, -2, 3, None]),
        (["9223372036854775807"], "BIGINT", [2**63 - 1]),
        (
            ["9223372036854775808", "12345678901234567890"],
            "DECIMAL(38,0)",
            [2**63, 12345678901234567890],
        ),
        (
            ["1", "0.0625", ".5", "1.5e3", "1E-2"],
            "DECIMAL(18,4)",
            [1, D("0.0625"), D("0.5"), 1500, D("0.01")],
        ),
        (["1.234", "2.500"], "DECIMAL(18,3)", [D("1.234"), D("2.5")]),
        (["1,234", "1,234,567"], "BIGINT", [1234, 1234567]),
        (["331,002,651", "67,886,011"], "BIGINT", [331002651, 67886011]),
        (["555 123 456", "1 234 567"], "BIGINT", [555123456, 1234567]),
        (["120,500,000"], "BIGINT", [120500000]),
        (["450 120", "520 980"], "BIGINT", [450120, 520980]),
        (["1,234", "0,5"], "DECIMAL(18,3)", [D("1.234"), D("0.5")]),
        (["1'234.50", "12,34,567", "−1"], "DECIMAL(18,2)", [D("1234.5"), 1234567, -1]),
        (["(1.50)", "2.25-"], "DECIMAL(18,2)", [D("-1.5"), D("-2.25")]),
        (["TRUE", "false"], "BOOLEAN", [True, False]),
        (["Yes", "no"], "BOOLEAN", [True, False]),
        (["Y", "N"], "BOOLEAN", [True, False]),
        (["03/04/2025", "13/04/2025"], "DATE", [date(2025, 4, 3), date(2025, 4, 13)]),
        (["03/04/2025", "4/13/2025"], "DATE", [date(2025, 3, 4), date(2025, 4, 13)]),
        (
            ["2024/2/29", "Mon, 3 Mar 2025", "Sept 1st, 2025"],
            "DATE",
            [date(2024, 2, 29), date(2025, 3, 3), date(2025, 9, 1)],
        ),
        (
            ["2025-01-31", "1/31/2025 12:05 AM", "2025-01-31T13:00:00.1234560"],
            "TIMESTAMP",
            [
                datetime(2025, 1, 31),
                datetime(2025, 1, 31, 0, 5),
                datetime(2025, 1, 31, 13, 0, 0, 123456),
            ],
        ),
        (
            ["2025-01-31T08:00:00Z", "2025-01-31 10:00:00.5+0200", "31 Jan 2025 08:00 GMT"],
            "TIMESTAMP WITH TIME ZONE",
            [
                instant(2025, 1, 31, 8),
                instant(2025, 1, 31, 8, 0, 0, 500000),
                instant(2025, 1, 31, 8),
            ],
        ),
        (["8:05", "3:04:05 pm"], "TIME", [time(8, 5), time(15, 4, 5)]),
    ],
)
def test_the_usual_spellings(desk, texts, type, values):
    loaded = desk.load(column(*texts))
    assert (loaded.types["v"], loaded.column("v")) == (type, values)


@pytest.mark.parametrize(
    ("texts", "remark"),
    [
        (["00420", "10115"], ""),
        (["+4930123456"], ""),
        (["12E3", "1"], ""),
        (["0x1F"], ""),
        (["(555)"], ""),
        (["192.168.100.200"], ""),
        (["1", "2", "3", "Total"], "'Total', which is no number"),
        (["F", "F"], ""),
        (["NO"], ""),
        (["2025-02-30"], ""),
        (["13/01/2025", "01/13/2025"], ""),
        (["1.5", "1,5"], ""),
        (["03/04/2025"], "`format`"),
        (["1,234"], "`format`"),
        (["101,102,103", "104", "105,106"], "lists or codes"),
        (["101,102,103", "7"], "lists or codes"),
        (["555 123 456", "601 987 654"], "lists or codes"),
        (["61 234 567", "62 345 678"], "lists or codes"),
        (["31/01/25"], "century"),
        (["1", "NA"], "`null_text`"),
        (["1" * 39], "38 digits"),
        (["2025-01-31 08:00:00.1234567"], "finer"),
        (["2025-01-31 08:00Z", "2025-01-31 08:00"], "`timezone`"),
    ],
)
def test_what_is_in_doubt_stays_text(desk, texts, remark):
    loaded = desk.load(column(*texts))
    assert loaded.column("v") == texts and remark in loaded.notes


def test_a_list_after_many_bare_numbers_is_no_number(desk):
    texts = ["7", "8", "9", "1234"] * 200_000 + ["101,102,103"]
    assert set(desk.load(column(*texts)).column("v")) == set(texts)


def test_groups_of_digits_are_numbers_when_told_or_when_the_table_has_numbers(desk, duckdb):
    doubtful = column("101,102,103")
    for told in (
        {"decimal_mark": "."},
        {"columns": {"v": {"format": "1,234.5"}}},
        {"columns": {"v": {"type": "bigint"}}},
    ):
        assert desk.load(doubtful, **told).column("v") == [101102103]
    for name, text in (("1.csv", column("5")), ("2.csv", doubtful)):
        files = desk.write(f"t/{name}", text).with_name("*.csv")
        tablehaul.copy(files, duckdb.url, to="t", mode="append").raise_for_failure()
    assert sorted(row[1] for row in duckdb.rows("t")) == [5, 101102103]


def test_other_columns_settle_a_decimal_mark(desk):
    assert desk.load("a;b\n1.234;0,5\n").column("a") == [1234]
    assert desk.load("a;b\n1.234;0.5\n").column("a") == [D("1.234")]
    assert desk.load("a;b\n1.234;5\n").column("a") == ["1.234"]
    assert desk.load("a;b\n1.234;5\n", decimal_mark=",").column("a") == [1234]


@pytest.mark.parametrize(
    ("usual", "late", "type", "expected"),
    [
        ("7", ["2.75"], "DECIMAL(18,2)", [7, D("2.75")]),
        ("7", ["2.75", "00420"], "VARCHAR", ["7", "2.75", "00420"]),
        ("7", ["1.000"], "DECIMAL(18,3)", [7, 1]),
        ("7", ["1,234"], "VARCHAR", ["7", "1,234"]),
        ("7", ["12345678901234567890"], "DECIMAL(38,0)", [7, 12345678901234567890]),
        ("", ["5"], "BIGINT", [None, 5]),
        ("03/04/2025", ["13/04/2025"], "DATE", [date(2025, 4, 3), date(2025, 4, 13)]),
        ("2025-01-31", ["03/04/2025"], "VARCHAR", ["2025-01-31", "03/04/2025"]),
        (
            "2025-01-31",
            ["2025-01-31 08:00"],
            "TIMESTAMP",
            [datetime(2025, 1, 31), datetime(2025, 1, 31, 8)],
        ),
        ("no", ["yes"], "BOOLEAN", [False, True]),
        (
            "2025-01-31",
            ["2025-02-01 00:00"],
            "TIMESTAMP",
            [datetime(2025, 1, 31), datetime(2025, 2, 1)],
        ),
        *(
            (usual, [late], "VARCHAR", [usual, late])
            for usual, late in (
                ("2025-01-31 08:00:00", "2025-01-31 14"),
                ("2025-01-31T08:00:00Z", "2025-01-31T14+01:00"),
                ("2025-01-31T08:00:00+02:00", "2025-01-31T08:00:00"),
                ("2025-01-31T08:00:00-05:00", "2025-01-31"),
                ("2025-01-31T08:00:00", "2025-01-31T08:00:00Z"),
                ("31.01.2025 08:00", "31.01.2025 08:00 UTC"),
                ("2025-01-31", "2025-01-31T00:00:00Z"),
                ("2025-01-31", "0000-01-01"),
            )
        ),
    ],
)
def test_a_sample_never_decides(desk, usual, late, type, expected):
    filler = "x" * 200
    lines = [f"{n},{usual},{filler}\n" for n in range(30_000)]
    lines += [f'{30_000 + n},"{value}",x\n' for n, value in enumerate(late)]
    loaded = desk.load("id,v,filler\n" + "".join(lines))
    found = [row[1] for row in sorted(loaded.rows)]
    assert (loaded.types["v"], found) == (type, [expected[0]] * 30_000 + expected[1:])


@pytest.mark.parametrize(
    ("settings", "text", "value"),
    [
        ({"type": "text"}, "1.50", "1.50"),
        ({"type": "smallint"}, "1.0", 1),
        ({"type": "decimal(6,2)"}, "1.234,5", D("1234.5")),
        ({"type": "double"}, "1e-300", 1e-300),
        ({"type": "boolean"}, "1", True),
        ({"type": "timestamp"}, "2025-01-31T08:00:00Z", datetime(2025, 1, 31, 8)),
        ({"type": "binary"}, "\\x00ff", b"\0\xff"),
        ({"format": "1,234.5"}, "1,234", 1234),
        ({"format": "0.0"}, "00420", 420),
        ({"format": "ja/nein"}, "Nein", False),
        ({"format": "month_first"}, "03/04/2025", date(2025, 3, 4)),
        ({"format": "%y%m%d"}, "250131", date(2025, 1, 31)),
        ({"format": "%d/%b/%Y:%T %z"}, "31/Jan/2025:09:00:00 +0100", instant(2025, 1, 31, 8)),
        ({"format": "%Q"}, "1738310400500", instant(2025, 1, 31, 8, 0, 0, 500000)),
        ({"timezone": "Europe/Berlin"}, "2040-07-01 10:00", instant(2040, 7, 1, 8)),
        ({"timezone": "Europe/Berlin"}, "2025-07-01 10:00", instant(2025, 7, 1, 8)),
        ({"strip": "$", "type": "decimal(6,2)", "format": "1,234.5"}, "$1,234.50", D("1234.5")),
        ({"type": "integer", "if_null": "0"}, "", 0),
    ],
)
def test_declared_types_and_formats(desk, settings, text, value):
    assert desk.load(column(text), columns={"v": settings}).column("v") == [value]


@pytest.mark.parametrize(
    ("settings", "good", "bad"),
    [
        ({"type": "bigint"}, "1", "2.75"),
        ({"type": "bigint"}, "1", "00420"),
        ({"type": "smallint"}, "1", "32768"),
        ({"type": "decimal(4,2)"}, "1.5", "100"),
        ({"type": "double"}, "1.5", "1e399"),
        ({"type": "boolean"}, "yes", "maybe"),
        ({"type": "date"}, "2025-01-31", "2025-01-31 08:00"),
        ({"type": "timestamp"}, "2025-01-31", "2025-01-31 08:00+02:00"),
        ({"type": "varchar(3)"}, "abc", "abcd"),
        ({"type": "json"}, "1", "{"),
        ({"format": "%d.%m.%Y"}, "31.01.2025", "29.02.2100"),
        ({"timezone": "Europe/Berlin"}, "2025-01-31 08:00", "2025-03-30 02:30"),
        ({"timezone": "Europe/Berlin"}, "2025-01-31 08:00", "2025-10-26 02:30"),
    ],
)
def test_a_value_that_does_not_fit_a_declaration_is_a_bad_row(desk, settings, good, bad):
    error = desk.error(column(good, good, bad), columns={"v": settings})
    assert f"column 'v', t.csv, line 4: {bad!r}" in error


def test_a_declared_date_is_not_guessed_either(desk):
    assert "`format`" in desk.error(column("03/04/2025"), columns={"v": {"type": "date"}})


def test_a_databases_text_takes_a_format_too(sqlite, duckdb):
    sqlite.sql("CREATE TABLE t AS SELECT '31.01.2025 09:00' AS v")
    Loads(sqlite, duckdb, columns={"v": {"format": "%d.%m.%Y %H:%M", "timezone": "+01:00"}}).run()
    assert duckdb.rows("t") == [(instant(2025, 1, 31, 8),)]


def test_a_filter_goes_by_types_and_sees_excluded_columns(desk):
    text = "id,Net Price,day\n1,9.5,31.01.2025\n2,10,01.02.2025\n3,,02.02.2025\n4,11,03.01.2025\n"
    expression = "\"Net Price\" >= 10 AND day > '2025-01-31' -- why"
    assert desk.load(text, filter=expression, select=["id"]).rows == [(2,)]
    assert "nope" in desk.error(text, filter="nope = 1")
    assert "`filter`" in desk.error(text, filter="id IN (FROM read_csv('t.csv') SELECT id)")


@pytest.mark.parametrize(
    ("usual", "odd", "value"),
    [
        ("{n}", "-0.125", D("-0.125")),
        ("{n}", "007", "007"),
        ("{n}", "9223372036854775807", 2**63 - 1),
        ("-{n}.25", "-9999999999999999.99", D("-9999999999999999.99")),
        ("{n}.25", "123456789012345678.5", D("123456789012345678.5")),
        ("2025-01-31", "0000-01-01", "0000-01-01"),
        ("2025-01-31 08:00", "2025-01-31T08", "2025-01-31T08"),
        ("2025-01-31", "2025-01-31 08:00:00", datetime(2025, 1, 31, 8)),
    ],
)
def test_a_value_far_below_the_first_ones_counts_too(desk, usual, odd, value):
    desk.write("t.csv", column(*(usual.format(n=n) for n in range(1, 5000)), odd))
    tablehaul.copy(desk.folder / "t.csv", desk.store.url).raise_for_failure()
    assert desk.store.sql("SELECT v FROM t WHERE id = 4999") == [(value,)]


@pytest.mark.parametrize("settings", [{}, {"strip": "€", "type": "decimal(9,3)"}], ids=str)
def test_a_format_leaves_a_files_own_numbers_alone(desk, settings):
    book = openpyxl.Workbook()
    for row in [("id", "kg"), (1, "1.200,5"), (2, 2.125), (3, "1.000"), (4, 7)]:
        book.active.append(row)
    book.save(sheet := desk.folder / "t.xlsx")
    lines = '{"kg": "1.200,5"}\n{"kg": 2.125}\n{"kg": "1.000"}\n{"kg": 7}\n'
    for path in (sheet, desk.write("t.jsonl", lines)):
        loaded = desk.load(path, columns={"kg": {"format": "1.234,5", **settings}})
        assert sorted(loaded.column("kg")) == [Decimal("2.125"), 7, 1000, Decimal("1200.5")]


@pytest.mark.parametrize(
    ("name", "other", "is_text"),
    [("tag_ids", 1, True), ("rooms", 9.99, True), ("rooms", 1, False), ("price", 9.99, False)],
)
def test_commas_that_may_divide_lists(desk, name, other, is_text):
    loaded = desk.load(f'id,{name},x\n1,"1,2",{other}\n2,"1,20",{other}\n3,7,{other}\n')
    assert loaded.column(name) == (["1,2", "1,20", "7"] if is_text else [Decimal("1.2")] * 2 + [7])
