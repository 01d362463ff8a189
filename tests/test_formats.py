"""JSON, XML, workbooks, Avro and Parquet as sources, and compression."""

import bz2
import gzip
import io
import json
import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlwt
from odf import opendocument, table, text

import tablehaul
from tablehaul.testing.process import peak_megabytes
from tests.conftest import DESTINATIONS

TYPES = {"id": "BIGINT", "name": "VARCHAR", "price": "DECIMAL(18,2)", "day": "DATE"}
ROWS = [
    (1, "Zoë", Decimal("1234.5"), date(2025, 1, 31)),
    (2, None, Decimal("2.25"), date(2025, 2, 1)),
]
OBJECTS = [
    {"id": 1, "name": "Zoë", "price": 1234.5, "day": "2025-01-31"},
    {"id": 2, "name": None, "price": 2.25, "day": "2025-02-01"},
]
CELLS = [list(TYPES), *([*row[:2], float(row[2]), row[3]] for row in ROWS)]
CSV = "id,name,price,day\n1,Zoë,1234.5,2025-01-31\n2,,2.25,2025-02-01\n".encode()
LINES = "".join(json.dumps(each) + "\n" for each in OBJECTS)
XML = (
    '<?xml version="1.0" encoding="{}"?><export xmlns="urn:x"><made>today</made><rows>'
    '<row id="1"><name><![CDATA[Zo]]>ë</name><price>1234.5</price><day>2025-01-31</day></row>\n'
    '<!-- c --><row id="2"><price>2.25</price><day>2025-02-01</day></row></rows></export>'
)


def saved(save):
    buffer = io.BytesIO()
    save(buffer)
    return buffer.getvalue()


def xlsx(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def xls(rows):
    book = xlwt.Workbook()
    sheet, as_date = book.add_sheet("one"), xlwt.easyxf(num_format_str="yyyy-mm-dd")
    for at, row in enumerate(rows):
        for place, value in enumerate(row):
            sheet.write(at, place, value, *[as_date] * isinstance(value, date))
    return saved(book.save)


def ods(rows):
    book, sheet = opendocument.OpenDocumentSpreadsheet(), table.Table(name="one")
    for values in rows:
        sheet.addElement(row := table.TableRow())
        for value in values:
            kinds = {
                str: {"valuetype": "string"},
                date: {"valuetype": "date", "datevalue": str(value)},
                type(None): {},
            }
            cell = table.TableCell(**kinds.get(type(value), {"valuetype": "float", "value": value}))
            if value is not None:
                cell.addElement(text.P(text=str(value)))
            row.addElement(cell)
    book.spreadsheet.addElement(sheet)
    return saved(book.write)


def zipped(files):
    def save(buffer):
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)

    return saved(save)


SAME = {
    "array.json": json.dumps(OBJECTS, indent=2),
    "lines.jsonl": LINES,
    "lines.json": LINES.replace("\n", "\r\n\r\n").encode("utf-16"),
    "pretty.jsonl": "".join(json.dumps(each, indent=1) for each in OBJECTS),
    "wrapped.json": json.dumps({"count": 2, "data": OBJECTS}),
    "json with no extension": json.dumps(OBJECTS),
    "utf8.xml": XML.format("UTF-8"),
    "latin.xml": XML.format("ISO-8859-1").encode("latin-1"),
    "japanese.xml": XML.format("EUC-JP").encode("euc-jp"),
    "book.xlsx": xlsx(one=CELLS),
    "titled.xlsx": xlsx(
        one=[[], [None, "All agents"], [], *([None, *row] for row in CELLS), [], [None, " "]]
    ),
    "book.xls": xls(CELLS),
    "book.ods": ods(CELLS),
    "misnamed.csv": xlsx(one=CELLS),
    "misnamed.xls": CSV.replace(b",", b"\t"),
    "t.csv.gz": gzip.compress(CSV[:30]) + gzip.compress(CSV[30:]),
    "t.jsonl.bz2": bz2.compress(LINES.encode()),
    "t.xlsx.zst": pa.compress(xlsx(one=CELLS), "zstd", asbytes=True),
    "unnamed gzip.csv": gzip.compress(CSV),
    "t.zip": zipped({"in/t.csv": CSV, "__MACOSX/in/._t.csv": b"\0", "README.md": "hello"}),
    "book.zip": zipped({"t.xlsx": xlsx(one=CELLS)}),
}


@pytest.mark.parametrize("name", SAME)
def test_every_form_of_one_table(desk, name):
    loaded = desk.load(SAME[name], name)
    assert (loaded.types, loaded.rows) == (TYPES, ROWS)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        *((f"t.{format}", " \n", "is empty") for format in ("json", "jsonl", "xml")),
        ("t.json", json.dumps(OBJECTS)[:-1], "cut short"),
        ("t.json", '[{"a": 1},\n{"a": }]', "line 2"),
        ("t.jsonl", '{"a": 1}\n{"a": \n{"a": 3}\n', "t.jsonl, line 2: it is not valid JSON"),
        ("t.json", '[{"a": 1, "a": 2}]', "one key twice"),
        ("t.json", '[{"a": "\\ud800"}]', "surrogate"),
        ("t.json", '[{"a":' + "[" * 200 + "]" * 200 + "}]", "100 levels"),
        ("t.json", "[" * 100_000, "100 levels"),
        ("t.jsonl", "".join(f'{{"k{n}": 1}}\n' for n in range(10_001)), "10,000 columns"),
        ("t.xml", "<a><b>1</b><b>2</a>", "not valid XML"),
        ("t.xml", "<a>" * 200, "100 levels"),
        ("t.xml", '<!DOCTYPE a [<!ENTITY x "y">]><a><b>&x;</b></a>', "entity"),
        ("t.xml", '<!DOCTYPE a [<!ENTITY x SYSTEM "other.txt">]><a><b>&x;</b></a>', "entity"),
        ("t.xml", '<!DOCTYPE a SYSTEM "a.dtd"><a><b c="&x;"/><b/></a>', "entity"),
        ("t.xml", "<a><b/><b/><c/><c/></a>", "`records`"),
        ("t.xml", "<a><order><n>1</n><line/><line/></order></a>", "`records`"),
        ("t.xml", "<r><a>" + f"<o>{'x' * 500}</o>" * 10_000 + "</a><b><o>1</o></b></r>", "/r/b/o"),
        ("t.xlsx", xlsx(one=[["a", "b"], [1, "=A2*2"]]), "B2 has a formula"),
        ("t.xlsx", xlsx(one=[["a"], [date(1850, 3, 1)], [date(1950, 1, 1)]]), "before 1900"),
        ("t.xls", "<html><table></table></html>", "HTML"),
        ("t.csv.gz", gzip.compress(CSV * 1000)[:-12], "cut short"),
        ("t.csv.zst", pa.compress(CSV * 1000, "zstd", asbytes=True)[:-3], "cut short"),
        ("t.xlsx", xlsx(one=CELLS)[:-100], "cannot be"),
        ("t.xlsx", xlsx(one=[["a"], *[[]] * 10_000, {"XFD": 1}]), "stray cells"),
        ("t.parquet", b"PAR1\x15 not really", "Parquet"),
        ("t.avro", b"Obj\x01 not really", "Avro"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_and_excessive_files_are_refused(desk, name, content, message):
    try:
        error = desk.error(content, name)
    except tablehaul.DataError as stopped:
        error = str(stopped)
    assert message in error and name in error


def test_a_compression_bomb_is_refused(desk):
    block = pa.compress(b"x" * 999 + b"\n" + (b"y" * 999 + b"\n") * 30_000, "zstd", asbytes=True)
    assert "`max_expansion`" in desk.error(block * 1000, "t.csv.zst", filter="false", header=True)


def test_json_values_stay_exact(desk):
    content = (
        '{"n": 12345678901234567890.123, "s": "007", "t": "1", "b": true, "j": {"x": [1.10, '
        'null]}, "mixed": "a"}\n'
        '{"n": 1e-3, "s": "", "t": "2", "b": false, "j": [], "mixed": {"k": "é"}}\n'
    )
    loaded = desk.load(content, "t.jsonl")
    assert loaded.rows == [
        (Decimal("12345678901234567890.123"), "007", "1", True, '{"x":[1.10,null]}', '"a"'),
        (Decimal("0.001"), "", "2", False, "[]", '{"k":"é"}'),
    ]
    assert loaded.types["j"] == "JSON"


def test_json_that_changes_late(desk):
    lines = [f'{{"id": {n}, "v": 7, "filler": "{"x" * 50}"}}\n' for n in range(100_000)]
    lines += ['{"id": 100000, "v": 2.75}\n', '{"id": 100001, "v": "00420", "late": true}\n']
    rows = sorted(desk.load("".join(lines), "t.jsonl", exclude="filler").rows)
    assert len(rows) == 100_002
    assert rows[-3:] == [(99_999, "7", None), (100_000, "2.75", None), (100_001, "00420", True)]


def test_a_pointer_and_flattening(desk):
    document = {
        "skipped": [[1], {"a": 2}],
        "a/b": [
            {"items": [{"id": 1, "user": {"name": "x", "tags": [1]}}, {"id": 2, "user": None}]}
        ],
    }
    loaded = desk.load(json.dumps(document), "t.json", records="/a~1b/0/items", nested="flatten")
    assert (loaded.column("user_name"), loaded.column("user_tags")) == (["x", None], ["[1]", None])
    assert "no such key" in desk.error(json.dumps(document), "t.json", records="/nope")


def test_xml_by_a_record_path(desk):
    content = (
        '<rss xmlns:i="http://www.w3.org/2001/XMLSchema-instance"><channel><title>t</title>'
        '<item><price unit="EUR">5</price><tag>a</tag><tag>b</tag><note i:nil="true"/></item>'
        '<item><price unit="USD">6</price><tag>c</tag><note/></item></channel></rss>'
    )
    for path in ("/rss/channel/item", "//item", "item"):
        loaded = desk.load(content, "t.xml", records=path, nested="flatten")
        assert loaded.rows == [(5, "EUR", '["a","b"]', None), (6, "USD", '"c"', "")]
    assert "no such element" in desk.error(content, "t.xml", records="/rss/channel/entry")


def test_xml_names_in_two_namespaces_share_no_column(desk):
    content = (
        '<feed xmlns="urn:a" xmlns:m="urn:m"><entry m:n="1"><title>a</title></entry>'
        '<entry m:n="2"><m:title>b</m:title></entry></feed>'
    )
    assert "`namespaces: prefix`" in desk.error(content, "t.xml")
    loaded = desk.load(content, "t.xml", namespaces="prefix")
    assert [loaded.column(name) for name in ("m_n", "title", "m_title")] == [
        [1, 2],
        ["a", None],
        [None, "b"],
    ]


@pytest.mark.parametrize("row", ['<r x:id="1"><id>2</id></r>', '<r><t>1</t><t xmlns="urn:x"/></r>'])
def test_xml_of_other_namespaces_that_would_share_a_column(desk, row):
    assert "two namespaces" in desk.error(f'<d xmlns:x="urn:x">{row * 2}</d>', "t.xml")


@pytest.mark.parametrize(
    ("inner", "text"),
    [
        ("a <b>big</b> &amp; <i>old</i> one", "a <b>big</b> &amp; <i>old</i> one"),
        ("12<br/>34 Main St", "12<br/>34 Main St"),
        ("10<cur>5</cur>", "10"),
    ],
)
def test_xml_text_is_not_joined_across_children(desk, inner, text):
    content = f"<d>{f'<r><p>{inner}</p></r>' * 2}</d>"
    assert json.loads(desk.load(content, "t.xml").column("p")[0])["#text"] == text


def test_a_prefix_in_records_leaves_out_namesakes(desk):
    content = '<d xmlns:a="urn:a" xmlns:b="urn:b"><a:o n="1"/><b:o n="2"/><a:o n="3"/></d>'
    assert desk.load(content, "t.xml", records="//a:o").column("n") == [1, 3]


def test_an_xml_attribute_and_a_child_with_no_namespace_are_no_clash(desk):
    content = '<d xmlns:n="urn:n"><n:o name="a"/><n:o><name>b</name></n:o></d>'
    assert desk.load(content, "t.xml").column("name") == ["a", "b"]


def test_a_sheets_own_values(desk):
    rows = [
        ["n", "code", "at", "clock", "ok", "sum"],
        [1.234, "007", datetime(2025, 1, 31), time(8, 5), True, 1],
        [2, "8", datetime(2025, 1, 31, 8), None, False, "#DIV/0!"],
    ]
    assert desk.load(xlsx(one=rows), "t.xlsx").rows == [
        (Decimal("1.234"), "007", datetime(2025, 1, 31), time(8, 5), True, "1"),
        (2, "8", datetime(2025, 1, 31, 8), None, False, "#DIV/0!"),
    ]


@pytest.mark.parametrize(
    ("name", "key", "content", "choice"),
    [
        ("b.xlsx", "sheet", xlsx(one=CELLS, two=[["n"], [5]]), "two"),
        ("b.zip", "member", zipped({"one.csv": CSV, "two.json": '[{"n": 5}]'}), "two.*"),
    ],
    ids=["sheets", "members"],
)
def test_a_file_of_several_tables(desk, duckdb, name, key, content, choice):
    path = desk.write(name, content)
    tablehaul.copy(path, duckdb.url).raise_for_failure()
    assert (duckdb.rows("one"), duckdb.rows("two")) == (ROWS, [(5,)])
    assert desk.load(path, **{key: choice}).rows == [(5,)]
    assert f"`{key}`" in desk.error(desk.folder)


def test_avro_by_its_schema(desk):
    def logical(type, name, **more):
        return {"type": type, "logicalType": name, **more}

    inner = {"type": "record", "name": "inner", "fields": [{"name": "x", "type": "int"}]}
    columns = {
        "n": ("int", 1, 1),
        "d": (logical("bytes", "decimal", precision=38, scale=2), *[Decimal("9" * 36 + ".25")] * 2),
        "at": (logical("long", "timestamp-micros"), *[datetime(9999, 1, 1, 0, 0, 0, 1, UTC)] * 2),
        "u": (logical("string", "uuid"), *[UUID(int=5)] * 2),
        "list": ({"type": "array", "items": "long"}, [1], [1]),
        "nested": (["null", inner], {"x": 1}, '{"x":1}'),
        "either": (["string", "int"], "007", "007"),
    }
    schema = {
        "type": "record",
        "name": "r",
        "fields": [{"name": n, "type": c[0]} for n, c in columns.items()],
    }
    content = saved(
        lambda buffer: fastavro.writer(
            buffer, schema, [{n: c[1] for n, c in columns.items()}], "deflate"
        )
    )
    assert desk.load(content, "t.avro").rows == [tuple(c[2] for c in columns.values())]


@pytest.mark.parametrize("engine", DESTINATIONS)
def test_parquet_of_unusual_types(desk, new_store, engine):
    columns = {
        "id": pa.array([1], pa.uint8()),
        "word": pa.array(["x"], pa.large_string()).dictionary_encode(),
        "nothing": pa.nulls(1),
        "at": pa.array([datetime(2025, 1, 31, 8)], pa.timestamp("ns")),
        "huge": pa.array([Decimal("9" * 50)], pa.decimal256(50, 0)),
        "nested": pa.array([{"a": [1, None], "b": 'q"'}]),
    }
    pq.write_table(pa.table(columns), path := desk.folder / "t.parquet")
    store = new_store(engine)
    tablehaul.copy(path, store.url).raise_for_failure()
    [(*plain, nested)] = store.rows("t")
    assert list(map(str, plain)) == ["1", "x", "None", "2025-01-31 08:00:00", "9" * 50]
    assert (json.loads(nested) if isinstance(nested, str) else nested) == {
        "a": [1, None],
        "b": 'q"',
    }


def test_files_of_one_table_may_differ_in_types_and_format(desk):
    (desk.folder / "t").mkdir()
    pq.write_table(
        pa.table({"n": pa.array([1], pa.int32()), "v": [1]}), desk.folder / "t/a.parquet"
    )
    pq.write_table(pa.table({"v": ["x"], "n": [2**40]}), desk.folder / "t/b.parquet")
    desk.write("t/c.csv", "n,v\n2.5,007\n")
    assert sorted(desk.load(desk.folder).rows) == [(1, "1"), (Decimal("2.5"), "007"), (2**40, "x")]


@pytest.mark.parametrize("format", ["csv", "jsonl", "json", "avro", "xml", "parquet"])
def test_memory_is_flat_at_ten_times_the_size(duckdb, tmp_path, format):
    peaks = []
    for rows in (4_000, 40_000):
        path = tmp_path / f"t.{format}"
        duckdb.sql(
            f"CREATE OR REPLACE TABLE t AS SELECT range AS id, repeat('ab', 3500) || range AS v "
            f"FROM range({rows})"
        )
        if format == "xml":
            with path.open("w") as file:
                file.writelines(["<t>", *[f"<r><v>{'ab' * 3500}</v></r>"] * rows, "</t>"])
        else:
            tablehaul.copy(duckdb.url, path).raise_for_failure()
        peaks.append(peak_megabytes("copy", path, tmp_path / f"lake{rows}", "--workers", 1))
    assert peaks[1] < peaks[0] + 100
