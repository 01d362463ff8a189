"""CSV as people save it."""

import csv
import io
from datetime import date
from decimal import Decimal
from random import Random

import pytest

import tablehaul
from tablehaul.testing.samples import AWKWARD_TEXT

CLEAN = "id,name,price,day\n1,Zoë,1234.5,2025-01-31\n2,Bob,2.25,2025-02-01\n"
TYPES = {"id": "BIGINT", "name": "VARCHAR", "price": "DECIMAL(18,2)", "day": "DATE"}
ROWS = [
    (1, "Zoë", Decimal("1234.5"), date(2025, 1, 31)),
    (2, "Bob", Decimal("2.25"), date(2025, 2, 1)),
]
HEADER, FIRST, SECOND = CLEAN.splitlines()

SAME = {
    "clean": CLEAN,
    **{f"delimiter {d!r}": CLEAN.replace(",", d) for d in ";\t|"},
    **{e: CLEAN.encode(e) for e in ("utf-8-sig", "utf-16", "utf-32", "cp1252")},
    "utf-16 big-endian": b"\xfe\xff" + CLEAN.encode("utf-16-be"),
    **{f"line end {e!r}": CLEAN.replace("\n", e) for e in ("\r\n", "\r", "\r\r\n", "\n\n")},
    "no last line end": CLEAN.rstrip(),
    "a DOS ending": CLEAN + "\x1a",
    "a title": "Agents of 2025\n" + CLEAN,
    "titles and a gap": "Agents, all regions\nExported:,2025-03-01\n\n" + CLEAN,
    "titles in a grid": "Agents,,,\n,,,\n" + CLEAN,
    "comments above": "# made by a tool\n# on Monday, at noon\n" + CLEAN,
    "a stated delimiter": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": f",,,\n{HEADER}\n,,,\n{FIRST}\n  \n{SECOND}\n,,,\n",
    "empty columns": "".join(f",{line},,\n" for line in CLEAN.splitlines()),
    "a delimiter after each row": f"{HEADER}\n{FIRST},\n{SECOND},\n",
    "a delimiter after the header": f"{HEADER},\n{FIRST}\n{SECOND}\n",
    "a padded header": CLEAN.replace(HEADER, " id ,name\xa0,  price,day "),
    "spaces after commas": CLEAN.replace(",", ", ").replace("Bob", '"Bob"'),
    "all quoted": "".join(
        ",".join(f'"{f}"' for f in line.split(",")) + "\n" for line in CLEAN.splitlines()
    ),
    "German": "id;name;price;day\n1;Zoë;1.234,5;31.01.2025\n2;Bob;2,25;01.02.2025\n",
    "French": "id;name;price;day\n1;Zoë;1\u202f234,5;31/01/2025\n2;Bob;2,25;01/02/2025\n",
    "American": 'id,name,price,day\n1,Zoë,"1,234.5",1/31/2025\n2,Bob,2.25,2/1/2025\n',
    "months in words": 'id,name,price,day\n1,Zoë,1234.5,31-Jan-2025\n2,Bob,2.25,"Feb 1, 2025"\n',
    "joined with their marks": f"\ufeff{HEADER}\n{FIRST}\n\ufeff{HEADER}\n{SECOND}\n",
    "a title of two cells": "Report,Sales,,\n" + CLEAN,
    "joined end to end": f"{HEADER}\n{FIRST}\n{HEADER}\n{SECOND}\n",
}


@pytest.mark.parametrize("variant", SAME)
def test_it_loads_like_a_clean_file(desk, variant):
    loaded = desk.load(SAME[variant])
    assert (loaded.types, loaded.rows) == (TYPES, ROWS)


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("a,a,,A\n1,2,3,4\n", ["a", "a_2", "column3", "A_559aea"], [(1, 2, 3, 4)]),
        ("name\nalpha\nb;c\n", ["name"], [("alpha",), ("b;c",)]),
        ("name\nSmith, John\n", ["name"], [("Smith, John",)]),
        ("n\n1\n\n3\n\n", ["n"], [(1,), (None,), (3,), (None,)]),
        ("price\n1,5\n2,25\n", ["price"], [(Decimal("1.5"),), (Decimal("2.25"),)]),
        ('a,b\nNA,1\n"",2\n,3\n', ["a", "b"], [("NA", 1), ("", 2), (None, 3)]),
        ("a,b\n x ,y\nz,w\n", ["a", "b"], [(" x ", "y"), ("z", "w")]),
        ("1,x\n2,y\n", ["column1", "column2"], [(1, "x"), (2, "y")]),
        (
            "1,5;2,5\n3,5;4\n",
            ["column1", "column2"],
            [(Decimal("1.5"), Decimal("2.5")), (Decimal("3.5"), 4)],
        ),
        ("land,2020,2021\nPeru,5,6\n", ["land", "2020", "2021"], [("Peru", 5, 6)]),
        (",v\n0,a\n1,b\n", ["column1", "v"], [(0, "a"), (1, "b")]),
        (",First name\nx,y\np,q\n", ["column1", "First name"], [("x", "y"), ("p", "q")]),
        ("a,b,\nx,y,z\np,q,r\n", ["a", "b", "column3"], [("x", "y", "z"), ("p", "q", "r")]),
        ('a,b\n5" pipe,1\n', ["a", "b"], [('5" pipe', 1)]),
        ('a,b\n"say \\"hi\\", ok",1\n', ["a", "b"], [('say "hi", ok', 1)]),
        ('a,b\n"C:\\",1\n', ["a", "b"], [("C:\\", 1)]),
        ('a\tb\n"Weird" Al\t1\n', ["a", "b"], [('"Weird" Al', 1)]),
        ("a,b\n'x',1\n", ["a", "b"], [("'x'", 1)]),
        ("a,b\n#1,2\n", ["a", "b"], [("#1", 2)]),
        ("a,b\n\ufeffx,2\n", ["a", "b"], [("\ufeffx", 2)]),
        ("a,b\n", ["a", "b"], []),
        ("who,tea\nAl,tea\nBo,\n", ["who", "tea"], [("Al", "tea"), ("Bo", None)]),
        ('p,q\nC:\\temp,"say \\"hi\\""\n', ["p", "q"], [("C:\\temp", 'say "hi"')]),
        ("n;Preis, netto\n1;1,5\n", ["n", "Preis, netto"], [(1, Decimal("1.5"))]),
        ("# of items,v\n#1,a\n#2,b\n", ["# of items", "v"], [("#1", "a"), ("#2", "b")]),
        ("7,n/a\n8,30\n", ["column1", "column2"], [(7, "n/a"), (8, "30")]),
        ('size,kg\n"1,2",1.250\n', ["size", "kg"], [(Decimal("1.2"), Decimal("1.25"))]),
        ('tags,kg\n"1,2",1.250\n', ["tags", "kg"], [("1,2", Decimal("1.25"))]),
    ],
)
def test_shapes_that_mislead(desk, text, names, rows):
    loaded = desk.load(text)
    assert (list(loaded.types), loaded.rows) == (names, rows)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,4,5\n", "t.csv, line 3: it has 3 fields, not 2"),
        ("a,b,c\n1,x,y\n2,x,y\n3,Smith, John,\n", "line 4: it has 4 fields"),
        ('a,b\n"x\ny",2\n3\n', "t.csv, line 4: it has 1 of 2 fields"),
        ("a,b\n1,2,3\n4,5,6\n", "line 2: it has 3 fields"),
        ('a,b\n1,"open\n2,x\n3,y\n', "line 2: a quote is not closed"),
        ('a,b\n1,"say "hi" now"\n', "line 2: a quote"),
        ("names\na;b\nc;d\n", "could be a title or the header"),
        ("Full name\nSmith, John\nDoe, Jane\nRoe, Al\n", "could be a title or the header"),
        ("Ann,,\nBob,1,2\nCy,3,4\n", "could be a header or a row"),
        ("Ann,,\nBob,,\nCy,Oslo,NO\nDi,Rome,IT\nEd,Bern,CH\n", "could be a title or the header"),
        ("7,Bob,unknown\n8,Al,30\n", "could be a header or a row"),
        ("Ann,ann@example.com\nBob,bob@example.com\n", "could be a header or a row"),
        ("Ann,DE\nBob,FR\nCy,DE\nDi,DE\n", "could be a header or a row"),
        ("Ann,Paris\nBob,Paris\nCy,Oslo\n", "could be a header or a row"),
        ("Alice,London\nBob,Paris\nCy,Oslo\n", "could be a header or a row"),
        ("Alice,Manager\nBob,Engineer\n", "could be a header or a row"),
        ("Ann,Mexico City\nBob,Lima\n", "could be a header or a row"),
        ("IBM,Armonk\nApple,Cupertino\n", "could be a header or a row"),
        ("apple,red\nbanana,yellow\n", "could be a header or a row"),
        ("Ann,No\nBob,Yes\n", "could be a header or a row"),
        ("Ann,unknown\nBob,30\nCy,41\n", "could be a header or a row"),
        ("Ann,N/A\nBob,30\nCy,41\n", "could be a header or a row"),
        ("Lisbon\nMadrid\nRome\n", "could be a header or a row"),
        ("de,Germany\nfr,France\n", "could be a header or a row"),
        ("NASA,USA\nAirbus,France\n", "could be a header or a row"),
        ("BMW,X5\nFord,Focus\nAudi,A4\n", "could be a header or a row"),
        ("Log in?,Use your email.\nCancel?,At any time.\n", "could be a header or a row"),
        ("admin,admin\nJSmith,Editor\nMJones,Viewer\n", "could be a header or a row"),
        ("title,Mine\ntheme,dark\nlanguage,en\nowner,ann\n", "could be a header or a row"),
        ("Alice,London\n", "could be a header or a row"),
        ("SKU-001,Red\nSKU-002,Blue\n", "could be a header or a row"),
        ("Our agents\nname\nAnn\nBob\n", "could be a title or the header"),
        ("Our agents\ncontact\na@example.com\n", "could be a title or the header"),
        ("", "is empty"),
        ("a,b\n1,2\n".encode("utf-16-le"), "`encoding`"),
        ("a,b\n1,Привет\n".encode("cp1251"), "`encoding`"),
        ("a,b\n1,é\n".encode() + b"2,\xe9\n", "`encoding`"),
        (",".join(map("c{}".format, range(10_001))) + "\n", "over 10,000 columns"),
    ],
    ids=lambda value: repr(value[:25]),
)
def test_what_cannot_be_read_for_sure_names_the_cause(desk, content, message):
    assert message in desk.error(content)


@pytest.mark.parametrize(
    ("text", "settings", "rows"),
    [
        ("a||b\nx|y||'p||q'\n", {"delimiter": "||", "quote": "'"}, [("x|y", "p||q")]),
        (
            'a,b\nx\\,y,\\N\n"\\"",N\n',
            {"escape": "\\", "null_text": "\\N"},
            [("x,y", None), ('"', "N")],
        ),
        ('a,b\nNA,"NA"\n-,1\n', {"null_text": ["NA", "-"]}, [(None, "NA"), (None, "1")]),
        ('junk "\nx,y\n', {"skip_lines": 1, "header": False}, [("x", "y")]),
        ("a,b\nx,y\n", {"names": ["p", "q"], "header": True}, [("x", "y")]),
        ("a,b\n// it's \"\nx,y\n", {"comment": "//"}, [("x", "y")]),
        ('a,b\n x , " y " \n', {"trim": True}, [("x", " y ")]),
        (
            "a,b\nx\np,q,r\ns,t\n",
            {"missing_fields": "allow", "extra_fields": "ignore"},
            [("x", None), ("p", "q"), ("s", "t")],
        ),
        ("a,b\n,\nx,y\n", {"empty_rows": "keep"}, [(None, None), ("x", "y")]),
        ("a,b\nŁódź,x\n".encode("cp1250"), {"encoding": "cp1250"}, [("Łódź", "x")]),
        ("a\nx,y\np,q\n", {"delimiter": "none"}, [("x,y",), ("p,q",)]),
    ],
)
def test_every_choice_can_be_stated(desk, text, settings, rows):
    assert desk.load(text, **settings).rows == rows


@pytest.mark.parametrize(
    "header",
    [
        *("Name,Whatever", "Given Name,Birthplace", "Customer,Origin", "Vorname,Geburtsort"),
        *(
            "Prénom,Lieu",
            "who,whence",
            "WHO_IS,WHENCE",
            "Address line 1,Address line 2",
            "givenName,whence",
            "a,b",
            "A,B",
            "Имя,Откуда",
        ),
    ],
)
def test_a_header_over_only_text(desk, header):
    loaded = desk.load(f"{header}\nAlice,London\nBob,Paris\n")
    assert list(loaded.types) == header.split(",")
    assert loaded.rows == [("Alice", "London"), ("Bob", "Paris")]


@pytest.mark.parametrize("settings", [{"header": True}, {"key": "Who", "mode": "merge"}])
def test_a_setting_shows_a_header_of_unusual_words(desk, settings):
    assert desk.load("Who,Whence\nAlice,London\n", **settings).rows == [("Alice", "London")]


@pytest.mark.parametrize(
    ("name", "values", "is_text"),
    [
        ("python", "3.1 3.10 2", True),
        ("python", "3.9 3.10 3.11", True),
        ("App Version", "1.1 1.2", True),
        ("icd_code", "250.0 250.00", True),
        ("cost_centre", "1.1 1.2 1.10", True),
        ("version_no", "3.10 3.11", True),
        ("height_m", "1.7 1.70", False),
        ("icd9", "250.1 250.10 250.01", True),
        ("price_per_section", "1.25 2.99", False),
        ("hours", "7.5 7.50 8", False),
        ("unit_price", "1.1 1.10", False),
        ("x", "1.1 1.10 1.05", False),
        ("x", "1.5 2.50 3", False),
        ("version", "1 2", False),
    ],
)
def test_versions_are_not_taken_for_numbers(desk, name, values, is_text):
    loaded = desk.load(f"id,{name}\n" + "".join(f"1,{value}\n" for value in values.split()))
    assert [row[1] for row in loaded.rows] == [*map(str if is_text else Decimal, values.split())]


@pytest.mark.parametrize("early", ["1.2", "1.25"])
def test_versions_that_show_only_late(desk, early):
    text = "id,v\n1,1.1\n" + f"2,{early}\n" * 3_000_000 + "3,1.10\n"
    assert sorted(desk.load(text, filter="id <> 2").rows) == [(1, "1.1"), (3, "1.10")]


def test_line_ends_in_quotes_across_blocks_and_a_3_mb_cell(desk):
    rows = [(n, "\r\n" * (n % 50) + "x") for n in range(160_000)] + [(160_000, "é\r\n" * 10**6)]
    text = io.StringIO(newline="")
    csv.writer(text).writerows([("id", "v"), *rows])
    assert sorted(desk.load(text.getvalue()).rows) == rows


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1250", "Wrocław Michał Gdańsk"),
        ("cp1250", "Dvořák Jiří Kučera"),
        ("cp1250", "Győr Erdős Szűcs Petőfi"),
        ("cp1250", "Braşov Iaşi Bacău"),
        ("cp1254", "İstanbul Yılmaz Aydın Doğan"),
        ("cp1257", "Rīga Liepāja Jānis"),
        ("cp1251", "Иван Омск"),
        ("koi8-r", "Иван Петров Анна"),
        ("cp1253", "Αθήνα Ναι"),
        ("cp850", "René Müller Köln José Zürich"),
        ("mac-roman", "René Müller Köln Zürich François"),
        ("cp932", "東京 はい"),
        ("gbk", "北京 上海"),
    ],
)
def test_another_code_page_is_not_read_as_windows_1252(desk, encoding, words):
    content = ("id,name\n" + "".join(f"1,{word}\n" for word in words.split())).encode(encoding)
    assert "set `encoding`" in desk.error(content)
    assert [name for _, name in desk.load(content, encoding=encoding).rows] == words.split()


@pytest.mark.parametrize(
    "words",
    [
        *("é", "€5", "naïve", "Benoît", "Tromsø", "it’s", "m³", "José Muñoz Málaga"),
        *("Müller Straße Köln", "João Conceição", "Þór Guðrún", "Sète père très Anaïs Nîmes"),
        *("½ cup ¼ tsp ¾ in", "§ 12 ¶ 3 5¢"),
        "“quoted” – 25°C £10 ½ ™ …",
    ],
)
def test_western_text_passes_as_windows_1252(desk, words):
    assert desk.load(f"id,name\n1,{words}".encode("cp1252")).rows == [(1, words)]


def test_windows_1252_that_shows_only_late(desk):
    text = "id,v\n" + "1,plain\n" * 1_200_000 + "2,café\n"
    assert (2, "café") in desk.load(text.encode("cp1252")).rows


@pytest.mark.parametrize("seed", range(6))
def test_random_text_written_by_another_library(desk, seed):
    random = Random(seed)
    pieces = [*AWKWARD_TEXT, '"', ",", ";", "|", "\n", "\r", "'"]
    rows = [
        (n, *("v" + "".join(random.choices(pieces, k=3)) for _ in range(2))) for n in range(300)
    ]
    text = io.StringIO(newline="")
    csv.writer(text, delimiter=",;\t|"[seed % 4]).writerows([("id", "a", "b"), *rows])
    assert desk.load(text.getvalue()).rows == rows


def test_bad_rows_are_set_aside_with_file_and_line(desk):
    text = 'id,n\n1,5\n2,6,7\n3,x\n4,"\n5,8\n2,6,7\n'
    loaded = desk.load(text, on_bad_row="reject", columns={"n": {"type": "integer"}})
    assert loaded.rows == [(1, 5), (5, 8)]
    found = desk.store.sql("SELECT reason, row_data FROM _tablehaul_rejects ORDER BY 1")
    assert [reason[:13] for reason, _ in found] == [f"t.csv, line {n}" for n in (3, 4, 5, 7)]
    assert found[0][1] == '{"text": "2,6,7"}' and '"n": "x"' in found[1][1]


def test_a_row_that_cannot_be_taken_apart_shows_no_masked_value(desk):
    desk.load(
        "id,mail\n1,a\n2,secret,x\n", on_bad_row="reject", columns={"mail": {"mask": "redact"}}
    )
    assert b"secret" not in desk.store.path.read_bytes()


def test_a_masked_name_that_is_there_twice(desk):
    assert "'ssn_2'" in desk.error("ssn,ssn\na,b\n", columns={"ssn": {"mask": "redact"}})


def test_guess_states_only_what_all_files_agree_on(desk):
    desk.write("t/1.csv", "a;b\n1;Köln\n".encode("cp1252"))
    desk.write("t/2.csv", "a,b\n2,Köln\n")
    text = tablehaul.guess(desk.folder)
    assert "header: true" in text and "encoding:" not in text and "delimiter:" not in text


def test_an_endless_record_is_refused(desk):
    error = desk.error('a,b\n1,2\n3,4\n5,"' + "x\n" * 2_000_000, max_record_size="1MB")
    assert "line 4" in error and "`max_record_size`" in error


@pytest.mark.parametrize(
    "variant", ["German", "titles and a gap", "utf-16", "a stated delimiter", "delimiter '\\t'"]
)
def test_guess_prints_a_pipeline_that_runs(desk, tmp_path, variant):
    pipeline = tmp_path / "pipeline.yml"
    pipeline.write_text(tablehaul.guess(desk.write("t.csv", SAME[variant])))
    assert 'price: {type: "decimal(18,2)"' in pipeline.read_text()
    tablehaul.run(pipeline).raise_for_failure()
    desk.store.path = tmp_path / "warehouse.duckdb"
    assert desk.store.rows("t") == ROWS


@pytest.mark.parametrize(
    ("row", "settings", "values"),
    [
        ('"a",', {}, ("a", None)),
        ('"a ""b""",""\n', {"escape": '"'}, ('a "b"', "")),
        ("\\\\N,\\N\n", {"escape": "\\", "null_text": "\\N"}, ("\\N", None)),
        ("a,C:\\temp\\", {"escape": "\\"}, ("a", "C:\\temp\\")),
        ("a, b\\\n\n", {"escape": "\\", "trim": True}, ("a", "b\n")),
        ('"a \\"b\\" \\\\",\\\\server\\\n', {}, ('a "b" \\', "\\\\server\\")),
        ('"a, \\"b\\"",\\"c\\" \\\\\n', {}, ('a, "b"', '"c" \\')),
        ("\ufeffa,b\n", {}, ("\ufeffa", "b")),
    ],
    ids=repr,
)
def test_the_edges_of_a_record(desk, row, settings, values):
    assert desk.load(f"one,other\n{row}", header=True, **settings).rows == [values]


@pytest.mark.parametrize("between", [300, 6000])
def test_an_escape_outside_quotes_that_comes_late_is_never_taken_for_text(desk, between):
    text = 'id,v\n1,"a, \\"b\\""\n2,C:\\\\d\n' + f"3,{'x' * 999}\n" * between + '4,5\\" disk\n'
    settings = {}
    if between > 300:
        assert f'line {between + 4:,}: it has \\" outside quotes' in desk.error(text)
        assert max(desk.load(text, escape_outside_quotes=False).rows) == (4, '5\\" disk')
        settings = {"escape": "\\"}
    rows = sorted(desk.load(text, **settings).rows)
    assert [*rows[:2], rows[-1]] == [(1, 'a, "b"'), (2, "C:\\d"), (4, '5" disk')]


def test_a_first_escape_below_the_first_rows(desk):
    text = "id,v\n" + "1,a\n" * 300
    assert max(desk.load(text + '2,"say \\"hi\\", then"\n').rows) == (2, 'say "hi", then')
    assert "see `escape`" in desk.error(text + "2,a\\,b\n")


def test_backslashes_that_may_be_escapes_are_kept_with_a_note(desk):
    loaded = desk.load('id,v\n1,say \\"hi\\"\n')
    assert loaded.rows == [(1, 'say \\"hi\\"')] and "set `escape`" in loaded.notes
    assert not desk.load('id,v\n1,"C:\\"\n').notes
