"""HTTP and Python functions as sources, and the example pipelines on mocks of their services."""

import base64
import json
import pickle
import re
import shutil
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import tablehaul
from tablehaul.testing import DuckdbStore
from tests.apis import serving
from tests.conftest import DESTINATIONS
from tests.forking import run_command
from tests.loads import Loads

EXAMPLES = Path(__file__).parent.parent / "examples"
RECORDS = [{"id": n} for n in range(7)]
NUMBERED = {"paging": "page", "page_param": "page", "params": {"page": 1}}


def paged(path, params, headers):
    start = int(params.get("at", 3 * int(params.get("page", 1)) - 3))
    following = start + 3 if start + 3 < len(RECORDS) else None
    link = following and f"/v1/things?at={following}"
    body = {
        "page": {"token": following, "url": link, "total": 7},
        "items": RECORDS[start : start + 3],
    }
    return 200, {"Link": f'<{link}>; rel="next"'} if link else {}, body


@pytest.mark.parametrize(
    ("http", "requests"),
    [
        ({"paging": "offset", "page_param": "at"}, 6),
        ({"paging": "offset", "page_param": "at", "overlap": False}, 7),
        ({"paging": "offset", "page_param": "at", "total": "/page/total"}, 3),
        ({"paging": "token", "page_param": "at", "next": "/page/token"}, 3),
        ({"paging": "link", "next": "page.url"}, 3),
        ({"paging": "link"}, 3),
        ({"paging": "link", "total": "/page/total"}, 3),
        (NUMBERED, 7),
        (NUMBERED | {"recheck": False}, 4),
        (NUMBERED | {"total": "page.total"}, 5),
    ],
)
def test_paging(duckdb, http, requests):
    with serving(paged) as api:
        loads = Loads(api, duckdb, path="v1/things", records="/items", http=http)
        loads.run()
    assert (loads.ids(), len(api.requests)) == (list(range(7)), requests)


@pytest.mark.parametrize(
    ("reply", "http", "message"),
    [
        (RECORDS, {"paging": "offset", "page_param": "at"}, "repeats an earlier page"),
        (
            (200, {"Link": '<http://127.0.0.1:1/x>; rel="next"'}, RECORDS),
            {"paging": "link"},
            "login is not sent",
        ),
        ((200, {"Link": '</x?p=2>; rel="next"'}, RECORDS), {}, "another page"),
        ({"data": RECORDS, "has_more": True}, {"paging": "link", "next": "/nxt"}, "'has_more'"),
        (
            {"data": [], "total": 3},
            {"paging": "offset", "page_param": "at", "total": "total"},
            "`total` is 3",
        ),
        ({"data": [], "errors": ["down"]}, {}, "down"),
        ({"data": RECORDS, "errors": [{"message": "partial"}]}, {}, "partial"),
        ({"errors": [{"message": "down"}]}, {}, "down"),
        ({"data": [], "success": False, "message": "too fast"}, {}, "too fast"),
        ({"data": RECORDS, "n": 25}, {"total": "/n"}, "`total` is 25"),
        ({"data": RECORDS, "n": 25}, {"paging": "link", "total": "/n"}, "`total` is 25"),
        ({"data": RECORDS}, {"total": "/n"}, "check `total`"),
        ({"data": RECORDS, "pages": 3}, NUMBERED | {"total": "pages"}, "`total` is 3"),
        ({"data": RECORDS, "n": 7, "has_more": True}, NUMBERED | {"total": "n"}, "'has_more'"),
        ({"data": [], "status": "ERROR"}, NUMBERED, "status: ERROR"),
        ({"data": [], "code": 429}, NUMBERED, "code: 429"),
        ((200, {"X-Total-Count": 25}, RECORDS), {}, "another page"),
        (RECORDS, {"paging": "offset", "page_param": "page"}, "use `paging: page`"),
        (RECORDS, {"paging": "page", "page_param": "p"}, "from 0 or from 1"),
        (RECORDS, {"paging": "page", "page_param": "p", "params": {"p": 0}}, "repeats an earlier"),
        *(
            ({"data": RECORDS, **sign}, {}, "another page")
            for sign in (
                {"@odata.nextLink": "/x?p=2"},
                {"nextRecordsUrl": "/x?p=2"},
                {"next_page_uri": "/x?p=2"},
                {"paging": {"next": {"after": "7"}}},
                {"_links": {"next": {"href": "/x?p=2"}}},
                {"done": False},
                {"isLast": False},
                {"meta": {"total": 25}},
                {"total_pages": 3},
                {"offset": "itr7/rec7"},
            )
        ),
        ({"ok": False}, {}, "no list of records"),
        ("<!DOCTYPE html><html><body>Log in</body></html>", {}, "not records"),
        ("Try again later", {}, "not records"),
        (
            (401, {}, "bad token t0ps3cret"),
            {"token": "t0ps3cret"},
            "401 Unauthorized. bad token ***",
        ),
        ((429, {"Retry-After": 86400}, ""), {}, "86,400 s"),
        ('[{"id": 1}', {}, "cut short"),
    ],
)
def test_a_wrong_reply_leaves_the_table_alone(duckdb, reply, http, message):
    with serving(lambda *_: reply) as api:
        assert message in Loads(api, duckdb, path="x", http=http).attempt().error
    assert "t" not in duckdb.tables()


@pytest.mark.parametrize(
    ("reply", "keys"),
    [
        ({"data": RECORDS, "total": 7, "offset": 0, "pages": 1, "done": True, "errors": []}, {}),
        ({"data": RECORDS, "links": {"next": {"href": None}}, "nextSyncToken": "s"}, {}),
        ({"data": RECORDS, "total": 99}, {"http": {"paging": "none"}}),
        ({"data": RECORDS, "has_more": False, "next_cursor": "7", "error": {"code": 0}}, {}),
        ({"errors": RECORDS}, {"records": "/errors"}),
        ({"id": 1, "error": "of the row", "done": False}, {"format": "jsonl"}),
    ],
)
def test_a_whole_reply_is_not_doubted(duckdb, reply, keys):
    with serving(lambda *_: reply) as api:
        assert Loads(api, duckdb, path="x", **keys).run().rows == (1 if "id" in reply else 7)


def test_numbered_pages_that_grow_at_the_front_and_end_in_an_error(duckdb):
    def answer(path, params, headers):
        page = int(params["page"])
        records = [{"id": 99}] * (page > 1) + RECORDS
        some = records[3 * page - 3 : 3 * page]
        return (200, {"X-WP-Total": len(records)}, some) if some else (400, {}, "no such page")

    with serving(answer) as api:
        loads = Loads(api, duckdb, path="x", key="id", http=NUMBERED)
        assert "set `total`" in loads.attempt().error
        loads.settings["http"] = NUMBERED | {"total": "X-WP-Total"}
        loads.run()
    assert loads.ids() == list(range(7))


def test_a_page_that_comes_again_in_another_envelope(duckdb):
    with serving(lambda _, params, __: {"data": RECORDS, "page": params["page"]}) as api:
        assert "repeats an earlier" in Loads(api, duckdb, path="x", http=NUMBERED).attempt().error


def test_retry_after_a_cut_reply_and_a_redirect_that_gets_no_login(duckdb):
    seen = []

    def elsewhere(path, params, headers):
        seen.append((headers["Authorization"], headers["X-Key"]))
        return RECORDS

    with serving(elsewhere) as other:
        replies = [
            (429, {"Retry-After": 1}, ""),
            (200, {"Content-Length": 999}, '{"id": 9}\n'),
            (302, {"Location": other.url}, ""),
        ]

        def answer(path, params, headers):
            seen.append((headers["Authorization"], headers["X-Key"]))
            return replies.pop(0)

        with serving(answer) as api:
            started = time.monotonic()
            loads = Loads(
                api, duckdb, path="x", http={"token": "t0ken", "headers": {"X-Key": "k3y"}}
            )
            loads.run()
    assert time.monotonic() - started >= 1 and loads.ids() == list(range(7))
    assert seen == [("Bearer t0ken", "k3y")] * 3 + [(None, None)]


def test_a_parameter_may_be_repeated(duckdb):
    with serving(lambda *_: RECORDS) as api:
        api.url += "/?a=1&a=2"
        Loads(api, duckdb, path="x?b=1&b=2", http={"params": {"c": [1, 2]}}).run()
    assert api.queries == ["a=1&a=2&b=1&b=2&c=1&c=2"]


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


def run_example(name, folder, **env):
    shutil.copy(EXAMPLES / name / "pipeline.yml", folder)
    done = run_command("run", folder / "pipeline.yml", "--json", env=env)
    assert done.status == 0, done.err
    return json.loads(done.out)["tables"][0]


def test_the_jira_example(tmp_path):
    zone = timedelta(hours=-8)

    def issue(number, day, assignee):
        stamp = f"2025-03-{day:02}T10:00:00.000-0800"
        fields = {
            "summary": "Fix it",
            "updated": stamp,
            "created": stamp,
            "labels": [],
            "assignee": assignee,
        }
        return {"id": str(10000 + number), "key": f"TH-{number}", "fields": fields}

    issues = [issue(n, n + 1, {"accountId": "5b10"}) for n in range(5)]

    def search(path, params, headers):
        if path != "/rest/api/3/search/jql" or headers["Authorization"] != basic(
            "me@example.com:t/ken"
        ):
            return 401, {}, ""
        bound = re.fullmatch(
            r'updated >= "(\d{4}-\d\d-\d\d \d\d:\d\d)" ORDER BY created ASC', params["jql"]
        )
        since = datetime.fromisoformat(bound[1]).replace(tzinfo=UTC) - zone
        found = [
            each for each in issues if datetime.fromisoformat(each["fields"]["updated"]) >= since
        ]
        start = int(params.get("nextPageToken", "p0")[1:])
        is_last = start + 2 >= len(found)
        return {"issues": found[start : start + 2], "isLast": is_last} | (
            {} if is_last else {"nextPageToken": f"p{start + 2}"}
        )

    with serving(search) as api:
        env = {"JIRA_URL": api.url, "JIRA_EMAIL": "me@example.com", "JIRA_TOKEN": "t/ken"}
        assert run_example("jira", tmp_path, **env)["inserted"] == 5
        issues[0] = issue(0, 5, None)
        second = run_example("jira", tmp_path, **env)
    assert (second["rows"], second["inserted"], second["updated"]) == (2, 0, 1)
    found = DuckdbStore(tmp_path / "warehouse.duckdb").sql(
        "SELECT id, fields_assignee_accountId, fields_updated FROM issues ORDER BY 1"
    )
    assert found[:2] == [
        ("10000", None, datetime(2025, 3, 5, 18, tzinfo=UTC)),
        ("10001", "5b10", datetime(2025, 3, 2, 18, tzinfo=UTC)),
    ]


def test_the_mixpanel_example(tmp_path):
    def event(day, id, **more):
        moment = int(datetime(2025, 3, day, tzinfo=UTC).timestamp())
        return {
            "event": "Signed up",
            "properties": {"time": moment, "$insert_id": id, "distinct_id": 7, **more},
        }

    events = [event(1, "a"), event(20, "b"), event(20, "b")]

    def export(path, params, headers):
        if (
            path != "/api/2.0/export"
            or headers["Authorization"] != basic("robot:s3cret")
            or params["project_id"] != "42"
        ):
            return 401, {}, ""
        first, last = (date.fromisoformat(params[end]) for end in ("from_date", "to_date"))
        within = (
            e
            for e in events
            if first <= datetime.fromtimestamp(e["properties"]["time"], UTC).date() <= last
        )
        return "".join(json.dumps(each) + "\n" for each in within)

    with serving(export) as api:
        env = {
            "MIXPANEL_URL": api.url,
            "MIXPANEL_USER": "robot",
            "MIXPANEL_SECRET": "s3cret",
            "MIXPANEL_PROJECT": "42",
        }
        assert run_example("mixpanel", tmp_path, **env)["inserted"] == 2
        events.append(event(17, "late", plan="pro"))
        assert run_example("mixpanel", tmp_path, **env)["inserted"] == 1
        events.clear()
        assert run_example("mixpanel", tmp_path, **env)["rows"] == 0
    assert [request["from_date"] for request in api.requests] == [
        "2025-01-01",
        "2025-03-15",
        "2025-03-15",
    ]
    assert b"s3cret" not in (tmp_path / "warehouse.duckdb").read_bytes()


@pytest.mark.parametrize("engine", DESTINATIONS)
def test_a_function_with_a_cursor_loses_no_tie_and_repeats_no_row(new_store, engine):
    destination, log, asked = new_store(engine), [{"n": 1}, {"n": 2}, {"n": 2}], []

    def t(since):
        asked.append(since)
        yield from (row for row in log if since is None or row["n"] >= since)

    for more in ([], [], [{"n": 2}, {"n": 3, "note": "new"}], [{"n": 4}], []):
        log += more
        tablehaul.copy(t, destination.url, cursor="n", mode="append").raise_for_failure()
    assert asked == [None, 2, 2, 3, 4]
    assert destination.rows("t") == [(1, None), *[(2, None)] * 3, (3, "new"), (4, None)]


def test_a_cursor_of_digits_as_text_needs_a_type(duckdb):
    result = tablehaul.copy(lambda: [{"id": 1, "u": "9"}], duckdb.url, cursor="u", key="id")
    assert "`type`" in result.tables[0].error


def test_a_future_date_hides_no_row(duckdb):
    asked = []

    def t(since):
        asked.append(since)
        return [{"id": 1, "at": datetime(2999, 1, 1, tzinfo=UTC)}]

    for _ in range(2):
        tablehaul.copy(t, duckdb.url, cursor="at", key="id").raise_for_failure()
    assert asked[1] < datetime.now(UTC)


def test_pythons_values_and_arrow_batches(duckdb):
    def t():
        row = {
            "id": 1,
            "f": 0.1,
            "d": Decimal("0.10"),
            "s": "007",
            "b": b"\0",
            "day": date(2025, 1, 31),
            "j": {"d": Decimal("1.10")},
        }
        yield row
        row.update(id=2, f=1)
        yield [row]
        yield pa.table({"id": pa.array([3], pa.int8())})

    tablehaul.copy(t, duckdb.url).raise_for_failure()
    rest = (Decimal("0.10"), "007", b"\0", date(2025, 1, 31), '{"d":1.10}')
    assert duckdb.rows("t") == [(1, 0.1, *rest), (2, 1.0, *rest), (3, *[None] * 6)]


def test_a_function_in_a_file_that_fails_halfway(write_file, tmp_path):
    write_file(
        "def rows(count):\n    for n in range(int(count)):\n        yield {'n': 1 // (3 - n)}\n",
        "feeds.py",
    )
    pipeline = write_file("""
        destination: w.duckdb
        sources: {feeds: {tables: {t: {function: "feeds.py:rows", options: {count: "${COUNT}"}}}}}
    """)
    store = DuckdbStore(tmp_path / "w.duckdb")
    for count, status, rows in ((2, 0, 2), (9, 1, 2), (0, 0, 0)):
        done = run_command("run", pipeline, env={"COUNT": str(count)})
        assert (done.status, len(store.rows("t"))) == (status, rows), done.err


def test_a_large_arrow_table_is_spooled_once(duckdb, monkeypatch):
    table, sizes, dump = pa.table({"n": pa.arange(0, 2_000_000)}), [], pickle.dump
    monkeypatch.setattr(
        pickle, "dump", lambda it, file: (dump(it, file), sizes.append(file.tell()))
    )
    sources = {"s": {"tables": {"t": {"function": lambda: table}}}}
    assert tablehaul.run({"destination": duckdb.url, "sources": sources}).rows == len(table)
    assert sizes[-1] < 3 * table.nbytes


@pytest.mark.parametrize("told", [{}, {"total": "/total"}], ids=["no total", "total"])
@pytest.mark.parametrize(
    ("changed", "expected"),
    [
        (RECORDS[1:], range(1, 7)),
        ([*RECORDS[1:], {"id": 7}], range(1, 8)),
        ([{"id": -1}, *RECORDS], range(7)),
    ],
    ids=["one goes", "one goes and one comes", "one comes in front"],
)
def test_records_that_move_between_pages_arrive_once(duckdb, told, changed, expected):
    def answer(path, params, headers):
        records = changed if len(api.requests) > 1 else RECORDS
        return {"total": len(records), "items": records[int(params["at"]) :][:3]}

    with serving(answer) as api:
        http = {"paging": "offset", "page_param": "at", **told}
        table = {"path": "t", "records": "/items", "http": http}
        sources = {"s": {"url": api.url, "tables": {"t": table}}}
        tablehaul.run({"destination": duckdb.url, "sources": sources}).raise_for_failure()
    assert duckdb.rows("t") == [(n,) for n in expected]


@pytest.mark.parametrize("key", [{}, {"key": "id"}], ids=["no key", "key"])
@pytest.mark.parametrize("paging", ["page", "link"])
@pytest.mark.parametrize("at_request", [2, 3, 4, 5, 6])
@pytest.mark.parametrize("change", ["goes", "goes and comes", "in front", "at the end"])
def test_numbered_pages_that_shift_at_any_moment(
    duckdb, monkeypatch, change, at_request, paging, key
):
    monkeypatch.setattr("tablehaul.engine.run._FIRST_PAUSE_SECONDS", 0)
    changed = {
        "goes": RECORDS[1:],
        "goes and comes": [*RECORDS[1:], {"id": 7}],
        "in front": [{"id": -1}, *RECORDS],
        "at the end": [*RECORDS, {"id": 7}],
    }[change]

    def answer(path, params, headers):
        records = changed if len(api.requests) >= at_request else RECORDS
        page = int(params.get("page", 1))
        link = {"Link": f'</t?page={page + 1}>; rel="next"'} if 3 * page < len(records) else {}
        return 200, link, records[3 * page - 3 : 3 * page]

    with serving(answer) as api:
        table = {"path": "t", "http": NUMBERED if paging == "page" else {"paging": "link"}, **key}
        sources = {"s": {"url": api.url, "tables": {"t": table}}}
        tablehaul.run({"destination": duckdb.url, "sources": sources}).raise_for_failure()
    ids = [n for (n,) in duckdb.rows("t")]
    assert len(ids) == len(set(ids)) and set(range(1, 7)) <= set(ids)


def test_records_that_are_alike_across_numbered_pages_both_arrive(duckdb):
    records = [{"id": n} for n in (0, 1, 2, 2, 3)]
    with serving(lambda _, params, __: records[3 * int(params["page"]) - 3 :][:3]) as api:
        loads = Loads(api, duckdb, path="t", http=NUMBERED)
        loads.run()
    assert loads.ids() == [0, 1, 2, 2, 3]


@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("gone", [0, 2])
def test_a_record_that_moves_to_the_end_hides_no_other(duckdb, size, gone):
    records = [{"id": n, "u": n} for n in range(7)]
    later = [*records[gone:3], *records[4:], {"id": 3, "u": 7}] if size > 1 else records[gone:]

    def answer(path, params, headers):
        now = later if len(api.requests) > 1 else records
        return {"total": len(now), "items": now[int(params["at"]) :][:size]}

    with serving(answer) as api:
        http = {"paging": "offset", "page_param": "at", "total": "/total"}
        loads = Loads(api, duckdb, path="t", records="/items", key="id", cursor="u", http=http)
        tablehaul.run(loads.pipeline | {"retries": 1}).raise_for_failure()
    assert duckdb.rows("t") == sorted((r["id"], r["u"]) for r in later)


@pytest.mark.parametrize("size", [1, 2, 3])
def test_pages_of_records_that_differ_each_time(duckdb, size):
    def answer(path, params, headers):
        return [r | {"seen": len(api.requests)} for r in RECORDS[int(params["at"]) :][:size]]

    with serving(answer) as api:
        loads = Loads(
            api, duckdb, path="t", key="id", http={"paging": "offset", "page_param": "at"}
        )
        loads.run()
    assert loads.ids() == list(range(7))


def test_a_function_gets_the_current_modules_of_its_own_folder(duckdb, write_file):
    for team, value in (("a", 1), ("b", 2), ("b", 33), ("a", 1)):
        write_file(f"VALUE = {value}", f"{team}/client.py")
        feed = write_file("import client\ndef rows(): yield {'v': client.VALUE}", f"{team}/feed.py")
        sources = {"s": {"tables": {"t": {"function": f"{feed}:rows"}}}}
        tablehaul.run({"destination": duckdb.url, "sources": sources}).raise_for_failure()
        assert duckdb.rows("t") == [(value,)]


def test_a_module_that_the_program_has_already_is_not_taken_for_a_neighbour(duckdb, write_file):
    write_file("VALUE = 1", "f/pytest.py")
    feed = write_file("def rows():\n    import pytest\n    yield {'v': 1}", "f/feed.py")
    sources = {"s": {"tables": {"t": {"function": f"{feed}:rows"}}}}
    [table] = tablehaul.run({"destination": duckdb.url, "sources": sources}).tables
    assert "feed.py imports pytest, which here means" in table.error


def test_a_function_that_exits_fails_its_table(duckdb):
    def exits():
        yield {"a": 1}
        raise SystemExit(0)

    assert "raised SystemExit" in tablehaul.copy(exits, duckdb.url).tables[0].error


def test_lists_and_dictionaries_of_arrow(duckdb):
    rows = pa.table({"l": [[1], [2, 3]], "d": pa.array(["x", "y"]).dictionary_encode()})
    for _ in range(2):
        tablehaul.copy(lambda: rows, duckdb.url, to="t").raise_for_failure()
    assert duckdb.rows("t") == [([1], "x"), ([2, 3], "y")]
