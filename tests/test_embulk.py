"""Embulk's jobs, between real databases, files and the stand-ins."""

import gzip
import json
from datetime import UTC, datetime
from decimal import Decimal

import boto3
import openpyxl
import pytest
import yaml
from fastavro import writer as write_avro
from ruamel.yaml import YAML

from tests.forking import run_command
from tests.jobs import converted, login, succeeding

PARTIAL = """\
{side}:
  type: {type}
  host: {{{{ env.{prefix}_HOST }}}}
  port: {{{{ env.{prefix}_PORT }}}}
  user: {{{{ env.{prefix}_USER }}}}
  password: {{{{ env.{prefix}_PASSWORD }}}}
  database: {{{{ env.{prefix}_DB }}}}
"""
STAGING = """\
  ssl: enable
  aws_access_key_id: {{ env.S3_ACCESS_KEY_ID }}
  aws_secret_access_key: {{ env.S3_SECRET_ACCESS_KEY }}
  iam_user_name: {{ env.S3_IAM_USER_NAME }}
  s3_bucket: {{ env.S3_BUCKET }}
  s3_key_prefix: {{ env.S3_KEY_PREFIX }}
  default_timezone: {{ env.ZONE }}
"""
S3 = {
    "S3_ACCESS_KEY_ID": "id",
    "S3_SECRET_ACCESS_KEY": "s3-secret",
    "S3_BUCKET": "staging",
    "S3_KEY_PREFIX": "embulk",
    "S3_IAM_USER_NAME": "me",
}


def plugin(store, type, **keys):
    own = {name.removeprefix("X_").lower(): value for name, value in login(store, "X").items()}
    return {"type": type, "database": own.pop("db"), **own, **keys}


def csv(*columns, **keys):
    listed = [
        dict(zip(("name", "type", "format"), column.split(" ", 2), strict=False))
        for column in columns
    ]
    return {"type": "csv", "columns": listed, **keys}


class Job:
    def __init__(self, folder):
        self.folder, self.file, self.diff = folder, folder / "job.yml", folder / "diffs/job.yml"

    def of(self, source, target, filters=()):
        self.file.write_text(json.dumps({"in": source, "filters": filters, "out": target}))
        return self

    def of_file(self, content, parser, target, filters=(), name="in.csv"):
        (self.folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return self.of({"type": "file", "path_prefix": "in", "parser": parser}, target, filters)

    def attempt(self, *flags, command="run"):
        return run_command("embulk", command, self.file, *flags, cwd=self.folder)

    def run(self, *flags, command="run"):
        return succeeding("embulk", command, self.file, *flags, cwd=self.folder)

    def position(self):
        return YAML(typ="safe").load(self.diff)["in"]


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.fixture
def into(postgres):
    return lambda mode="replace", **keys: plugin(
        postgres, "postgresql", table="out", mode=mode, **keys
    )


def test_mariadb_to_redshift_from_the_middle_of_a_history(mysql, new_store, write_file, tmp_path):
    redshift = new_store("redshift")
    mysql.sql(
        "CREATE TABLE push (id int PRIMARY KEY, updated_at datetime, price decimal(20,2), sent "
        "tinyint(1), day date)",
        "INSERT INTO push VALUES (1, '2017-12-11 13:51:41', 123456789012345678.12, 1, "
        "'2017-06-04'), (2, '2017-12-11 13:51:41', 0.1, 0, NULL)",
    )
    redshift.sql(
        "CREATE TABLE push (id bigint, updated_at timestamp, price double precision, sent "
        "boolean, day timestamp, note varchar(9))",
        "INSERT INTO push VALUES (2, '2017-12-11 14:51:41', 0.1, false, NULL, 'mine')",
    )
    write_file(
        PARTIAL.format(side="in", type="mysql", prefix="MYSQL"), "datasources/_in_mysql.yml.liquid"
    )
    write_file(
        PARTIAL.format(side="out", type="redshift", prefix="REDSHIFT") + STAGING,
        "datasources/out_redshift.yml.liquid",
    )
    config = write_file(
        """
        {% include 'datasources/in_mysql' %}
          table: PUSH
          incremental: true
          incremental_columns: [updated_at, id]
        {% include 'datasources/out_redshift' %}
          table: {% if env.STAGE == 'prod' %}push{% else %}{{ env.STAGE | upcase }}{% endif %}
          mode: merge
          merge_keys: [id]
        """,
        "push.yml.liquid",
    )
    diff = write_file(
        "in:\n  last_record: ['2017-12-11T13:51:41.000000', 2]\nout: {}\n", "diffs/push.yml"
    )
    env = (
        login(mysql, "MYSQL")
        | login(redshift, "REDSHIFT")
        | S3
        | {"ZONE": "Europe/Paris", "STAGE": "prod"}
    )

    def run(*flags):
        return json.loads(
            succeeding("embulk", "run", config, "-c", diff, "--json", *flags, env=env).out
        )

    def loaded(names):
        return redshift.sql(f"SELECT {names} FROM push ORDER BY id")

    run("-r", tmp_path / "resume.yml", "-l", "info", "-X", "page_size=1MB")
    local = datetime(2017, 12, 11, 14, 51, 41)
    assert loaded("updated_at, CAST(price AS varchar(30)), sent, day, note") == [
        (local, "123456789012345678.12", True, datetime(2017, 6, 4), None),
        (local, "0.10", False, None, "mine"),
    ]
    mysql.sql("INSERT INTO push (id, updated_at) VALUES (3, '2018-07-01 10:00:00')")
    run()
    assert diff.read_text() == "in:\n  last_record: ['2018-07-01T10:00:00.000000', 3]\nout: {}\n"
    assert loaded("updated_at")[2] == (datetime(2018, 7, 1, 12),)

    mysql.sql("UPDATE push SET sent = 1 WHERE id = 2")
    assert run()["tables"][0]["updated"] == 0
    diff.unlink()
    assert run()["tables"][0]["updated"] == 1
    mysql.sql("INSERT INTO push (id, updated_at) VALUES (4, '2019-01-01'), (5, '2020-01-01')")
    diff.write_text("in: {last_record: ['2019-06-01T00:00:00.000000', 0]}")
    run()
    assert loaded("id") == [(1,), (2,), (3,), (5,)]

    before = diff.read_text()
    succeeding(
        "embulk", "run", config, "-c", diff, "--destination", tmp_path / "try.duckdb", env=env
    )
    assert diff.read_text() == before
    assert "`iam_user_name` has no effect" in succeeding("plan", config, "-c", diff, env=env).out
    assert "ok" in succeeding("status", config, env=env).out
    assert "1 missing" in run_command("verify", config, env=env).out
    succeeding("embulk", "cleanup", config, "-r", "none", env=env)
    file = converted(config, tmp_path, "-c", diff, env=env)
    mysql.sql("INSERT INTO push (id, updated_at) VALUES (6, '2021-01-01')")
    succeeding("run", file, env=env)
    assert (
        loaded("id") == [(1,), (2,), (3,), (5,), (6,)] and "${MYSQL_PASSWORD}" in file.read_text()
    )


def test_a_crash_before_the_diff_is_written_doubles_nothing(job, postgres, mysql):
    postgres.sql("CREATE TABLE t (id int PRIMARY KEY, v text)", "INSERT INTO t VALUES (1, 'a')")
    job.of(
        plugin(postgres, "postgresql", table="t", incremental=True),
        plugin(mysql, "mysql", table="t", mode="insert"),
    )
    job.run("-c", job.diff)
    stale = job.diff.read_text()
    postgres.sql("INSERT INTO t VALUES (2, 'b')")
    for content in (stale, stale, ""):
        job.diff.write_text(content)
        job.run("-c", job.diff)
    assert mysql.rows("t") == [(1, "a"), (2, "b")] and job.position() == {"last_record": [2]}
    text = job.run(command="guess").out + succeeding("convert", job.file).out
    assert login(mysql, "X")["X_PASSWORD"] not in text and "${DESTINATION_PASSWORD}" in text


def test_queries_hooks_and_column_options(job, new_store, postgres, into, tmp_path):
    source = new_store("postgres")
    source.sql(
        "CREATE TABLE t (id int, at timestamptz, n numeric(5,2), done bool)",
        "INSERT INTO t VALUES (1, '2024-07-01 10:00Z', 1.5, false), (2, '2024-07-01 10:00Z', 2, "
        "false)",
    )
    reading = plugin(
        source,
        "postgresql",
        incremental=True,
        use_raw_query_with_incremental=True,
        incremental_columns=["at", "id"],
        query=(
            "SELECT id, at, at AS shown, n::text, '{{x}}' AS odd FROM t WHERE at > :at OR (at = "
            ":at AND id > :id) ORDER BY at, id"
        ),
        last_record=["2024-01-01T00:00:00.000000Z", 0],
        fetch_rows=5,
        options={"loglevel": 2},
        mispelt=1,
        column_options={
            "shown": {
                "type": "string",
                "timestamp_format": "%d.%m.%y %k:%M %:z",
                "timezone": "+0900",
            }
        },
        before_select="UPDATE t SET n = n",
        after_select="UPDATE t SET done = true",
    )
    writing = into(
        "merge",
        merge_keys=["id"],
        merge_rule=["n = GREATEST(n, S.n)", "at = S.at"],
        after_load="UPDATE out SET odd = upper(odd)",
        column_options={"n": {"type": "NUMERIC(6,2) NOT NULL"}},
        create_table_constraint="PRIMARY KEY (id)",
        create_table_option="WITH (fillfactor = 70)",
    )
    job.of(reading, writing).run("--destination", tmp_path / "try.duckdb")
    assert source.sql("SELECT bool_or(done) FROM t") == [(False,)]
    assert "`in.mispelt` is not known" in job.run("-c", job.diff).err
    at = datetime(2024, 7, 1, 10, tzinfo=UTC)
    assert postgres.rows("out")[0] == (1, at, "01.07.24 19:00 +09:00", Decimal("1.50"), "{{X}}")
    assert job.position() == {"last_record": ["2024-07-01T10:00:00.000000Z", 2]}
    source.sql(
        "INSERT INTO t VALUES (0, '2024-07-01 10:00Z', 0, false)",
        "UPDATE t SET n = 1, at = '2024-07-02Z' WHERE id = 2",
    )
    job.run("-c", job.diff)
    assert postgres.sql("SELECT id, n FROM out ORDER BY id") == [
        (0, 0),
        (1, Decimal("1.5")),
        (2, 2),
    ]
    assert source.sql("SELECT bool_and(done) FROM t") == [(True,)]
    assert postgres.sql("SELECT reloptions, relhasindex FROM pg_class WHERE relname = 'out'") == [
        (["fillfactor=70"], True)
    ]


def test_modes_and_a_merge_rule(job, mysql, postgres, into):
    mysql.sql(
        "CREATE TABLE t (id int PRIMARY KEY, n int, x int)",
        "INSERT INTO t VALUES (1, 5, 0), (2, 6, 0)",
    )
    reading = plugin(mysql, "mysql", table="t", select="id, n", where="id = 1", order_by="id DESC")
    for mode, count in (("insert", 1), ("insert_direct", 2), ("replace", 1)):
        job.of(reading, into(mode)).run()
        assert postgres.rows("out") == [(1, 5)] * count
    job.of(
        reading | {"incremental": True, "order_by": None},
        into("truncate_insert", before_load="INSERT INTO out VALUES (0, 0)"),
    ).run("-c", job.diff)
    job.run("-c", job.diff)
    assert postgres.rows("out") == [(0, 0), (1, 5)]
    postgres.sql("ALTER TABLE out ADD PRIMARY KEY (id)")
    job.of(
        reading | {"select": "id, n + 1 AS n"}, into("merge_direct", merge_rule=["n = n + S.n"])
    ).run()
    assert postgres.rows("out") == [(0, 0), (1, 11)]
    done = job.of(
        reading | {"incremental": True}, into("merge", merge_rule=["n = n + S.n"])
    ).attempt()
    assert done.status == 2 and "`out.merge_rule` cannot be honoured" in done.err


def test_guess_then_run_into_a_table_that_is_there(postgres, write_file, tmp_path):
    postgres.sql(
        "CREATE TABLE agents (id int, name varchar(9), active boolean, since date, rate "
        "numeric(4,2))",
        "INSERT INTO agents (id) VALUES (9)",
    )
    content = "id,name,active,since,rate\r\n1,Zoë,true,2015-01-27,1.5\r\n"
    content += "2,NULL,false,2015-01-28,2.25\r\n3,,NULL,NULL,NULL\r\n"
    (tmp_path / "agents.csv.gz").write_bytes(gzip.compress(content.encode()))
    write_file(PARTIAL.format(side="out", type="postgresql", prefix="PG"), "_out.yml.liquid")
    seed = (
        "in:\n  type: file\n  path_prefix: {{ env.PREFIX }}\n  parser:\n{% include 'out' %}\n  "
        "table: agents\n  mode: truncate_insert\n"
    )
    config, env = (
        write_file(seed, "agents.yml.liquid"),
        login(postgres, "PG") | {"PREFIX": f"{tmp_path}/agents.csv"},
    )
    text = succeeding("embulk", "guess", config, env=env).out
    assert text.startswith(seed[:51]) and text.endswith(seed[-61:]) and "  - {type: gzip}\n" in text
    assert "    newline: CRLF\n" in text and "    null_string: 'NULL'\n" in text
    assert (
        "    - {name: since, type: timestamp, format: '%Y-%m-%d'}\n    - {name: rate, type: "
        "double}\n" in text
    )
    succeeding("embulk", "guess", config, "-o", config, env=env)
    assert "Zoë" in succeeding("embulk", "preview", config, "-G", env=env).out
    succeeding("embulk", "run", config, env=env)
    assert [(id, name, rate) for id, name, _, _, rate in postgres.rows("agents")] == [
        (1, "Zoë", Decimal("1.5")),
        (2, None, Decimal("2.25")),
        (3, "", None),
    ]


@pytest.mark.parametrize(
    ("values", "guessed"),
    [
        (["007", "8"], "string"),
        (["1", "9223372036854775808"], "string"),
        (["0.1", "123456789012345678.12"], "string"),
        (["03/04/2025", "05/06/2025"], "string"),
        (["13/04/2025", "05/06/2025"], "timestamp, format: '%d/%m/%Y'"),
        (["2025-01-31T08:00:00.123456+09:00"] * 2, "timestamp, format: '%Y-%m-%dT%H:%M:%S.%N%z'"),
        (["10/Oct/2000:13:55:36 -0700"] * 2, "timestamp, format: '%d/%b/%Y:%H:%M:%S %z'"),
    ],
)
def test_guess_changes_no_value(job, values, guessed):
    job.file.write_text("in:\n  type: file\n  path_prefix: in.csv\nout: {type: stdout}\n")
    (job.folder / "in.csv").write_text(
        "title\nid;v\n" + "".join(f"1;{value}\n" for value in values)
    )
    text = job.run(command="guess").out
    assert f"- {{name: v, type: {guessed}}}\n" in text and "skip_header_lines: 2" in text


@pytest.mark.parametrize(
    ("content", "keys", "rows"),
    [
        ('1,"a\nb"\n2,"c:\\"\n3,""\n4,\n', {}, [(1, "a\nb"), (2, "c:\\"), (3, ""), (4, None)]),
        ('1,"a\\"b\\\\"\n2,\\\\x\\\n', {"escape": "\\"}, [(1, 'a"b\\'), (2, "\\\\x\\")]),
        (
            '1||"NULL"\n2||\n3\n',
            {"delimiter": "||", "null_string": "NULL", "allow_optional_columns": True},
            [(1, None), (2, ""), (3, None)],
        ),
        ("x\nv,id\na,1\n", {"skip_header_lines": 2}, [(1, "a")]),
        (
            "h\n# no\n 1 , a ,z\n",
            {
                "header_line": True,
                "comment_line_marker": "#",
                "trim_if_not_quoted": True,
                "allow_extra_columns": True,
            },
            [(1, "a")],
        ),
        ('1,"a\n', {"quote": None}, [(1, '"a')]),
        (
            '1,"a "b" c"\n',
            {"quotes_in_quoted_fields": "ACCEPT_STRAY_QUOTES_ASSUMING_NO_DELIMITERS_IN_FIELDS"},
            [(1, 'a "b" c')],
        ),
        ("1,東\n".encode("cp932"), {"charset": "MS932"}, [(1, "東")]),
        ("1,a\nx,b\n", {"stop_on_invalid_record": False}, [(1, "a")]),
    ],
)
def test_the_csv_parser(job, postgres, into, content, keys, rows):
    job.of_file(content, csv("id long", "v string", **keys), into()).run()
    assert postgres.sql("SELECT id, v FROM out ORDER BY id") == rows


@pytest.mark.parametrize(
    "written",
    [
        "\n  password: hunter, 2}hunter\n  user: me",
        "\n  password: 'it''s hunter'\n  user: me",
        "\n  password: >-\n    hunter\n  user: me",
        "\n  json_keyfile:\n    content: |\n      {hunter\n\n       hunter}\n  user: me",
        ' {"password": "a\\"hunter", user: me}',
        " {secret_access_key: hunter, user: me}",
        "\n  password:\n    hunter\n  user: me",
        "\n  url: jdbc:postgresql://h/d?user=u&password=hunter\n  user: me",
        """\n  json_keyfile:\n    content: '{"private_key": "hunter"}'\n  user: me""",
    ],
)
def test_guess_prints_no_password(job, written):
    job.file.write_text(f"in: {{type: mysql}}\nout:{written}\n")
    text = job.run(command="guess").out
    assert "hunter" not in text and yaml.safe_load(text)["out"]["user"] == "me"


def test_times_and_bad_rows(job, postgres, into):
    columns = [
        "a timestamp",
        "b timestamp %s",
        "c timestamp ruby:%a %b %e %l:%M %P %Z %Y",
        "d timestamp java:yyyy-MM-dd'T'HH:mm",
        "e timestamp %T.%L",
        "f boolean",
    ]
    line = (
        "2024-07-01 12:00:00.000 +0200,1719828000,Mon Jul  1  7:00 pm JST "
        "2024,2024-07-01T12:00,12:00:00.000,{}\n"
    )
    parser = csv(*columns, default_timezone="Europe/Paris", default_date="2024-07-01")
    job.of_file(line.format("yes"), parser, into()).run()
    assert postgres.rows("out") == [(*[datetime(2024, 7, 1, 10, tzinfo=UTC)] * 5, True)]
    done = job.of_file(line.format("maybe"), parser, into()).attempt()
    assert done.status == 1 and "`stop_on_invalid_record: false`" in done.err


def test_json_xml_avro_and_excel(job, postgres, into, tmp_path):
    listed = csv("id long", "v string")["columns"]
    book = openpyxl.Workbook()
    for row in (["title"], ["a", None, 1]):
        book.active.append(row)
    book.save(tmp_path / "book")
    with (tmp_path / "avro").open("wb") as file:
        fields = [
            {"name": name, "type": type}
            for name, type in {"v": "string", "id": "int", "x": "int"}.items()
        ]
        write_avro(
            file, {"type": "record", "name": "r", "fields": fields}, [{"id": 1, "v": "a", "x": 0}]
        )
    cases = [
        (
            r'{"r": [{"id": 1, "o": {"v": ["\a"]}}]}',
            {
                "type": "json",
                "root": "/r",
                "flatten_json_array": True,
                "invalid_string_escapes": "UNESCAPE",
                "columns": [listed[0], listed[1] | {"element_at": "/o/v/0"}],
            },
        ),
        ("<d><r><id>1</id><v>a</v><x/></r></d>", {"type": "xml", "root": "d/r", "schema": listed}),
        ((tmp_path / "avro").read_bytes(), {"type": "avro", "avsc": "r.avsc", "columns": listed}),
        (
            (tmp_path / "book").read_bytes(),
            {
                "type": "poi_excel",
                "sheets": ["Sheet"],
                "skip_header_lines": 1,
                "columns": [listed[0] | {"column_number": "C"}, listed[1] | {"column_number": 1}],
            },
        ),
    ]
    for content, parser in cases:
        job.of_file(content, parser, into()).run()
        assert postgres.sql("SELECT * FROM out") == [(1, "a")], parser
        postgres.sql("DROP TABLE out")
    job.of_file('{"n": 1.10}\n{"data": [1]}', {"type": "json"}, into()).run()
    assert postgres.read("out") == (["record"], [('{"n":1.10}',), ('{"data":[1]}',)])


@pytest.mark.parametrize("origin", ["file", "mysql"])
def test_filters(job, mysql, postgres, into, origin):
    rules = [
        {"rule": "upper_to_lower"},
        {"rule": "regex_replace", "match": "^(.*)_x$", "replace": "$1"},
        {"rule": "character_types", "pass_types": ["a-z", "0-9"], "pass_characters": "_"},
        {"rule": "first_character_types", "pass_types": ["a-z"], "prefix": "c"},
        {"rule": "truncate", "max_length": 4},
        {"rule": "unique_number_suffix"},
    ]
    filters = [
        {"type": "remove_columns", "remove": ["drop", "none"], "accept_unmatched_columns": True},
        {"type": "rename", "columns": {"Key": "ID"}, "rules": rules},
        {
            "type": "row",
            "where": "(name START_WITH 'a_' OR NOT name != 'B') AND 3 >= id OR name IS NULL",
        },
        {
            "type": "column",
            "add_columns": [
                {"name": "twin", "src": "id"},
                {"name": "k", "type": "long", "default": 7},
            ],
        },
        {
            "type": "column",
            "columns": [
                {"name": "id"},
                {"name": "who", "src": "name", "default": "?"},
                {"name": "name_2"},
                {"name": "c1_n"},
                {"name": "twin"},
                {"name": "k"},
            ],
        },
        {
            "type": "row",
            "conditions": [{"column": "id", "operator": "==", "argument": 6, "not": True}],
        },
    ]
    names = ["Key", "Name_x", "names", "1 n", "drop"]
    rows = [(1, "a_"), (2, "ab"), (3, "b"), (4, "a_"), (5, None), (6, None)]
    if origin == "file":
        parser = {
            "type": "csv",
            "columns": [{"name": n, "type": "string" if n == "Name_x" else "long"} for n in names],
        }
        job.of_file(
            "".join(f"{id},{name or ''},8,9,0\n" for id, name in rows), parser, into(), filters
        )
    else:
        mysql.sql("CREATE TABLE t (`Key` int, Name_x text, names int, `1 n` int, `drop` int)")
        mysql.insert("t", [(*row, 8, 9, 0) for row in rows])
        job.of(plugin(mysql, "mysql", table="t"), into(), filters)
    job.run()
    assert postgres.read("out")[0] == ["id", "who", "name_2", "c1_n", "twin", "k"]
    assert postgres.rows("out") == [(1, "a_", 8, 9, 1, 7), (5, "?", 8, 9, 5, 7)]


def test_files_that_keep_arriving_on_s3(job, postgres, into, aws_server):
    s3 = boto3.client("s3")
    s3.create_bucket(Bucket="arrivals")

    def put(name, number):
        s3.put_object(Bucket="arrivals", Key=f"logs/{name}", Body=f"{number}\n")

    def ids():
        job.run("-c", job.diff)
        return [row[0] for row in postgres.rows("out")]

    postgres.sql("CREATE TABLE out AS SELECT 2::bigint AS id")
    for name, number in (("d2.csv", 2), ("d3/a.csv", 3), ("d4.csv", 4), ("d5.txt", 0)):
        put(name, number)
    reading = {
        "type": "s3",
        "bucket": "arrivals",
        "path_prefix": "logs/d",
        "endpoint": aws_server,
        "path_match_pattern": r"\.csv$",
        "total_file_count_limit": 1,
        "parser": csv("id long"),
    }
    job.of(
        reading | {"auth_method": "assume_role", "account_id": "123456789012", "role_name": "r"},
        into("insert"),
    )
    job.diff.parent.mkdir()
    job.diff.write_text("in: {last_path: logs/d2.csv}\nout: {}")
    assert [ids(), job.position(), ids()] == [[2, 3], {"last_path": "logs/d3/a.csv"}, [2, 3, 4]]
    put("d1.csv", 1)
    assert ids() == [1, 2, 3, 4]
    put("d4.csv", 40)
    assert ids() == [1, 2, 3, 40]
    job.diff.unlink()
    assert ids() == [1, 2, 3, 40]


def test_without_a_diff_file_a_changed_file_is_added(job, postgres, into):
    for content in ("1\n", "1\n", "2\n"):
        job.of_file(content, csv("id long"), into("insert")).run()
    assert postgres.rows("out") == [(1,), (2,)]


def test_files_and_standard_output(job, postgres):
    postgres.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v text, at timestamptz)",
        "INSERT INTO t VALUES (2, 'é;\"', '2024-07-01 10:00:00.5Z'), (1, NULL, NULL)",
    )
    reading = plugin(postgres, "postgresql", table="t", incremental=True)
    formatter = {
        "type": "csv",
        "delimiter": ";",
        "quote_policy": "ALL",
        "escape": "\\",
        "null_string": "\\N",
        "charset": "ISO-8859-1",
        "default_timezone": "Asia/Tokyo",
    }
    job.of(
        reading,
        {
            "type": "file",
            "path_prefix": "out/t_",
            "file_ext": "txt.gz",
            "formatter": formatter,
            "encoders": [{"type": "gzip", "level": 1}],
        },
    ).run("-c", job.diff)
    file = job.folder / "out/t_000.00.txt.gz"
    assert (
        gzip.decompress(file.read_bytes()).decode("latin-1")
        == '"id";"v";"at"\r\n"1";\\N;\\N\r\n"2";"é;\\"";"2024-07-01 19:00:00.500000 +0900"\r\n'
    )
    postgres.sql("INSERT INTO t VALUES (3)")
    job.run("-c", job.diff)
    assert gzip.decompress(file.read_bytes()).splitlines()[1:] == [b'"3";\\N;\\N']
    job.of(
        reading | {"incremental": False, "select": "id", "order_by": "id DESC"}, {"type": "stdout"}
    )
    assert job.run().out == "3\n2\n1\n"


def test_snowflake_bigquery_sql_server_and_jdbc(job, new_store, sqlite):
    snowflake, bigquery, mssql = map(new_store, ("snowflake", "bigquery", "mssql"))
    mssql.sql("CREATE TABLE t (id int, PRIMARY KEY (id))", "INSERT INTO t VALUES (1)")
    reading = plugin(
        mssql,
        "sqlserver",
        table="t",
        options={"encrypt": "no"} if "no" in mssql.url else {"trustServerCertificate": "yes"},
    )
    job.of(
        reading,
        plugin(
            snowflake,
            "snowflake",
            table="t",
            schema="public",
            mode="merge",
            options=snowflake.options,
        ),
    ).run()
    assert snowflake.rows("t") == [(1,)]
    writing = {
        "type": "bigquery",
        "project": bigquery.parts.hostname,
        "dataset": bigquery.database,
        "table": "t",
        "endpoint": bigquery.options["endpoint"],
        "auto_create_table": True,
    }
    for keys in ({}, {}, {"mode": "replace_backup", "old_table": "old"}):
        job.of(reading, writing | keys).run()
    assert (bigquery.rows("t"), bigquery.rows("old")) == ([(1,)], [(1,), (1,)])
    job.of(
        reading,
        {
            "type": "jdbc",
            "url": f"jdbc:sqlite:{sqlite.path}",
            "driver_class": "x",
            "table": "t",
            "mode": "insert",
        },
    ).run()
    assert sqlite.rows("t") == [(1,)]


@pytest.mark.parametrize(
    ("source", "target", "filters", "words"),
    [
        ({"type": "jira"}, {}, [], "`in.type` cannot be honoured: 'jira' is not one of"),
        ({}, {"mode": None}, [], "`out.mode` is missing"),
        ({}, {}, [{"type": "expand_json"}], "`filters.0.type` cannot be honoured"),
        ({"before_select": "SET x = 1"}, {}, [], "`in.before_select` cannot be honoured"),
        ({}, {"type": "vertica"}, [], "Is its SQLAlchemy dialect installed?"),
    ],
)
def test_what_cannot_be_honoured_is_named(job, postgres, into, source, target, filters, words):
    done = job.of(
        plugin(postgres, "postgresql", table="t") | source, into() | target, filters
    ).attempt()
    assert done.status == 2 and words in done.err


def test_an_incremental_insert_stops_when_ids_start_again(job, postgres, into):
    fill = "INSERT INTO a SELECT n, '{}' FROM generate_series(1, {}) n"
    postgres.sql("CREATE TABLE a (id int PRIMARY KEY, v text)", fill.format("old", 5))
    job.of(plugin(postgres, "postgresql", table="a", incremental=True), into("insert"))
    job.run("-c", job.folder / "a.diff")
    postgres.sql("TRUNCATE a", fill.format("new", 9))
    with pytest.raises(AssertionError, match="`tablehaul convert` makes one"):
        job.run("-c", job.folder / "a.diff")
    assert postgres.sql("SELECT count(*) FROM out") == [(5,)]


@pytest.mark.parametrize("is_switch", [False, True])
def test_shards_with_the_same_keys_append_to_one_table(job, postgres, duckdb, into, is_switch):
    def run(shard, *rows):
        postgres.insert(shard, rows)
        job.of(plugin(postgres, "postgresql", table=shard, incremental=True), into("insert"))
        job.run("-c", job.folder / f"{shard}.diff")

    postgres.sql(*(f"CREATE TABLE {name} (id int PRIMARY KEY, v text)" for name in "ab"))
    if is_switch:
        postgres.sql("CREATE TABLE out AS SELECT 1 AS id, 'old' AS v UNION ALL SELECT 2, 'old b'")
        (job.folder / "a.diff").write_text("in: {last_record: [1]}")
        (job.folder / "b.diff").write_text("in: {last_record: [2]}")
    run("a", (1, "old"), (2, "a"))
    run("b", (2, "old b"), (3, "b"))
    postgres.sql("UPDATE a SET v = 'changed'")
    run("a", (3, "a"))
    run("b", (4, "same"))
    run("a", (4, "same"))
    run("b", (5, "b"), (7, "b"))
    run("a", (6, "a"))
    run("b", (6, "late"))
    expected = [(1, "old"), (2, "a"), (2, "old b"), (3, "a"), (3, "b"), (4, "same"), (4, "same")]
    expected += [(5, "b"), (6, "a"), (6, "late"), (7, "b")]
    assert postgres.sql("SELECT id, v FROM out ORDER BY 1, 2") == expected
    assert run_command("verify", job.file, cwd=job.folder).status == 0
    postgres.sql("DELETE FROM out WHERE id = 5")
    run("b", (8, "b"))
    postgres.sql("UPDATE out SET v = 'damaged' WHERE id = 8", "ALTER TABLE b ADD w int DEFAULT 1")
    for _ in range(2):
        run("b")
    postgres.sql("UPDATE out SET v = 'damaged' WHERE id = 7")
    assert run_command("verify", job.file, cwd=job.folder).status == 1
    succeeding("verify", job.file, "--repair", cwd=job.folder)
    assert postgres.sql("SELECT id, v FROM out ORDER BY 1, 2") == [*expected, (8, "b")]


def test_a_drained_table_gets_no_row_twice_under_several_cursor_columns(job, postgres, into):
    postgres.sql("CREATE TABLE t (u timestamp, id int PRIMARY KEY)")
    reading = plugin(postgres, "postgresql", table="t", incremental=True)
    job.of(reading | {"incremental_columns": ["u", "id"]}, into("insert"))
    for ids in ([1, 2], [], [3], [4]):
        postgres.insert("t", [(datetime(2020, 1, 1), id) for id in ids])
        for _ in range(2):
            job.run("-c", job.diff)
        assert [id for _, id in postgres.rows("out")] == ids
        postgres.sql("DELETE FROM out")


def test_the_diff_wins_over_a_table_that_is_drained(job, postgres, into):
    postgres.sql(
        "CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t SELECT generate_series(1, 5)"
    )
    reading = plugin(postgres, "postgresql", table="t", incremental=True, last_record=[3])
    job.of(reading, into("insert")).run("-c", job.diff)
    assert postgres.rows("out") == [(4,), (5,)]
    postgres.sql("DELETE FROM out", "INSERT INTO t VALUES (6)")
    job.run("-c", job.diff)
    postgres.sql("INSERT INTO t VALUES (7), (8)")
    job.diff.write_text("in: {last_record: [7]}")
    job.run("-c", job.diff)
    assert postgres.rows("out") == [(6,), (8,)]
    for _ in range(2):
        job.of(reading, into("insert", before_load="DELETE FROM out")).run()
        assert postgres.rows("out") == [(n,) for n in range(4, 9)]
    done = job.of(reading, into("truncate_insert", after_load="SELECT 1")).attempt("-c", job.diff)
    assert done.status == 2 and "`out.after_load` cannot be honoured" in done.err
    done = run_command("convert", job.of(reading, {"type": "stdout"}).file)
    assert done.status == 2 and "cannot be converted" in done.err


def test_files_with_hooks_replacing_modes_and_late_changes(job, postgres, into):
    def arrives(number, target, *flags):
        return job.of_file(f"{number}\n", csv("id long"), target, name=f"in{number}").run(*flags)

    postgres.sql("CREATE TABLE out (id bigint)")
    for number in (1, 2):
        arrives(number, into("insert", before_load="DELETE FROM out"))
    assert postgres.rows("out") == [(1,), (2,)]
    job.diff.parent.mkdir()
    job.diff.write_text("in: {last_path: in2}")
    for _ in range(2):
        arrives(3, into("truncate_insert"), "-c", job.diff)
        assert postgres.rows("out") == [(3,)] and job.position() == {"last_path": "in3"}
    assert arrives(4, {"type": "stdout"}, "-c", job.diff).out == "4\n"
    other = into("insert") | {"table": "other"}
    arrives(5, other, "-c", job.diff)
    (job.folder / "in4").write_text("4\n44\n")
    assert "in4 has changed" in "".join(
        vars(arrives(6, other, "-c", job.diff))[k] for k in ("out", "err")
    )
    assert postgres.rows("other") == [(5, "in5"), (6, "in6")]


def test_guess_fills_in_a_seed_on_one_line(job):
    job.file.write_text("in: {type: file, path_prefix: in.csv}\nout: {type: stdout}\n")
    (job.folder / "in.csv").write_text("id,v\n1,a\n")
    job.file.write_text(job.run(command="guess").out)
    assert job.run().out == "1,a\n"


def test_shards_that_tie_or_are_reloaded(job, postgres, into):
    def run(shard, *ids):
        postgres.insert(shard, [(id, datetime(2020, 1, 1), shard) for id in ids])
        keys = {"incremental": True, "incremental_columns": ["u", "id"]}
        job.of(plugin(postgres, "postgresql", table=shard, **keys), into("insert"))
        job.run("-c", job.folder / f"{shard}.diff")

    postgres.sql(
        *(f"CREATE TABLE {name} (id int PRIMARY KEY, u timestamp, v text)" for name in "ab")
    )
    run("a", 1, 2)
    run("b", 1)
    run("b", 2)
    assert len(rows := postgres.sql("SELECT id, v FROM out ORDER BY 1, 2")) == 4
    postgres.sql("DELETE FROM out WHERE v = 'b'")
    (job.folder / "b.diff").unlink()
    run("b")
    assert postgres.sql("SELECT id, v FROM out ORDER BY 1, 2") == rows


def test_a_repair_overwrites_no_row_of_a_job_that_has_not_switched(job, postgres, into):
    postgres.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v text)",
        "INSERT INTO t VALUES (1, 'a'), (2, 'a'), (3, 'a')",
        "CREATE TABLE out AS TABLE t",
        "UPDATE out SET v = 'b' WHERE id = 2",
        "INSERT INTO out VALUES (1, 'b'), (0, 'b')",
    )
    reading = plugin(postgres, "postgresql", table="t", incremental=True, last_record=[3])
    job.of(reading, into("insert")).run()
    done = run_command("verify", job.file, "--repair")
    assert "would overwrite" in done.err and (2, "b") in postgres.rows("out")
