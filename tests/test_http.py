"""HTTP as a source, and the example pipelines on mocks of their services."""

import base64
import json
import re
import shutil
import time
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import pytest

import tablehaul
from tablehaul.testing import DuckdbStore
from tests.apis import NUMBERED, RECORDS, serving
from tests.forking import run_command
from tests.loads import Loads

EXAMPLES = Path(__file__).parent.parent / "examples"
BY_TOKEN = {"paging": "token", "page_param": "at", "next": "/next"}
BY_LINK = {"paging": "link", "next": "/next"}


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
                {"link": [{"relation": "self"}, {"relation": "next", "url": "/x/2"}]},
                {"LastEvaluatedKey": {"id": 7}},
                {"paging": {"cursors": {"after": "QVF"}}},
            )
        ),
        ((200, {"Link": '</x?p=2>; rel="next"'}, RECORDS), BY_LINK, "'Link'"),
        ((200, {"X-Next-Cursor": "c"}, RECORDS), {}, "another page"),
        (
            {"data": RECORDS, "page": {"resume": "c"}},
            BY_TOKEN | {"next": "/pages/resume"},
            "'page' meant",
        ),
        ({"data": RECORDS, "resume": "c"}, BY_TOKEN | {"next": "/resum"}, "Is 'resume' meant"),
        ({"data": RECORDS}, BY_TOKEN | {"next": "/data/-1/ID"}, "Is 'id' meant"),
        ({"data": RECORDS, "meta": {"endCursor": "c"}}, BY_TOKEN, "'endCursor' may lead"),
        ({"data": RECORDS, "onward": "/x?page=2"}, BY_LINK, "'onward' may lead"),
        ((200, {"Link": '</x?p=2>; rel="next"'}, {"data": RECORDS}), BY_LINK, "'Link'"),
        ({"ok": False}, {}, "no list in it is surely the records"),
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
        (
            {"data": RECORDS, "@odata.deltaLink": "/x?$deltatoken=1"},
            {"http": BY_LINK | {"next": "/@odata.nextLink"}},
        ),
        ({"data": RECORDS, "next": None, "cursors": {"after": "c"}}, {"http": BY_TOKEN}),
        ({"data": RECORDS, "has_more": False, "endCursor": "c"}, {"http": BY_TOKEN}),
        ({"data": RECORDS, "endCursor": "c"}, {"http": BY_TOKEN | {"recheck": False}}),
        ({"data": RECORDS, "after": "c", "self": "/x?page=1"}, {"http": BY_LINK}),
        ({"data": RECORDS, "newStartPageToken": "9", "requestToken": "r"}, {"http": BY_TOKEN}),
        ({"@odata.context": "x", "value": RECORDS}, {}),
        ({"data": RECORDS, "has_more": False, "next_cursor": "7", "error": {"code": 0}}, {}),
        ({"errors": RECORDS}, {"records": "/errors"}),
        ({"id": 1, "error": "of the row", "done": False}, {"format": "jsonl"}),
    ],
)
def test_a_whole_reply_is_not_doubted(duckdb, reply, keys):
    with serving(lambda *_: reply) as api:
        assert Loads(api, duckdb, path="x", **keys).run().rows == (1 if "id" in reply else 7)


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


def accounts(path, params, headers):
    """The records of `b` are older than those of `a`."""
    is_b = (
        "=b"
        in f"{params.get('account')} {params.get('projectKey')} {params['q']} {headers['Account']}"
    )
    since = int(params["q"].rpartition(">=")[2])
    return [{"id": n} for n in ((1, 2) if is_b else (8, 9)) if n >= since]


BY_ID = {"cursor_param": "q", "cursor_value": "id>={cursor}", "start": "0"}


@pytest.mark.parametrize(
    ("query", "http", "is_other"),
    [
        ("?account==b", {}, True),
        ("", {"params": {"account": "=b"}}, True),
        ("", {"headers": {"Account": "=b"}}, True),
        ("", {"params": {"projectKey": "=b"}}, True),
        ("", {"cursor_value": "account=b and id>={cursor}"}, True),
        ("", {"timeout": 5}, False),
    ],
)
def test_another_question_gets_a_position_of_its_own(duckdb, query, http, is_other):
    with serving(accounts) as api:
        loads = Loads(api, duckdb, cursor="id", key="id", http=BY_ID)
        loads.run()
        loads.url += f"/{query}"
        loads.settings["http"] = BY_ID | http
        assert bool(loads.run().notes) == is_other
    assert loads.ids() == [1, 2] * is_other + [8, 9]


@pytest.mark.parametrize("account", [None, "ours"])
@pytest.mark.parametrize(
    ("query", "login"),
    [
        ("?api_key=new", {}),
        ("", {"token": "new"}),
        ("", {"user": "new"}),
        ("", {"password": "new"}),
        ("", {"params": {"access_token": "new"}}),
        ("", {"headers": {"X-Api-Key": "new"}}),
    ],
)
def test_another_login_may_be_another_account(duckdb, query, login, account):
    with serving(accounts) as api:
        loads = Loads(api, duckdb, cursor="id", key="id", http=BY_ID, account=account)
        loads.run()
        loads.url += f"/{query}"
        loads.settings["http"] = BY_ID | login
        assert ("its login has changed" in str(loads.run().notes)) == (account is None)
        assert not loads.run().notes
        loads.settings["account"] = "theirs"
        assert "its `account` has changed" in str(loads.run().notes)
    bounds = [re.search(r"q=id%3E%3D(\d)", query)[1] for query in api.queries]
    assert bounds == ["0", *["0"] * (account is None), "8", "8", "0", "8"]


def test_shards_may_differ_only_in_a_parameter(duckdb):
    with serving(accounts) as api:
        shards = {name: f"{api.url}/?account=={name}" for name in "ab"}
        source = {"shards": shards, "tables": {"t": {"cursor": "id", "key": "id", "http": BY_ID}}}
        for _ in range(2):
            tablehaul.run({"destination": duckdb.url, "sources": {"s": source}}).raise_for_failure()
    assert duckdb.rows("t") == [(1, "b"), (2, "b"), (8, "a"), (9, "a")]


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

    issues = [issue(n, n + 1, {"accountId": "5b10"} if n < 4 else None) for n in range(5)]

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


def test_a_page_may_leave_out_its_empty_list(duckdb):
    pages = {
        None: {"items": RECORDS, "nextPageToken": "a"},
        "a": {"kind": "list", "nextPageToken": "b"},
        "b": {"resultSizeEstimate": 0},
    }
    http = BY_TOKEN | {"next": "/nextPageToken"}
    with serving(lambda _, params, __: pages[params.get("at")]) as api:
        loads = Loads(api, duckdb, path="x", records="/items", http=http)
        assert loads.run().rows == 7
        for reply in ({}, {"message": "too fast"}):
            pages[None] = reply
            assert loads.attempt().error and len(loads.ids()) == 7
        loads.settings |= {"mode": "merge", "key": "id"}
        assert "no such key" in loads.attempt().error
        pages[None] = {"meta": {"result_count": 0}}
        assert loads.run().rows == 0


def test_a_total_that_points_to_the_size_of_a_page_ends_nothing(duckdb):
    def answer(_, params, __):
        return {"data": RECORDS[int(params["at"]) :][:3], "maxResults": 3, "total": 7}

    http = {"paging": "offset", "page_param": "at", "total": "/maxResults"}
    with serving(answer) as api:
        assert Loads(api, duckdb, path="x", http=http).run().rows == 7


@pytest.mark.parametrize("blank", ["", "{}"])
def test_a_blank_reply_ends_the_pages_only_if_it_comes_again(duckdb, blank):
    blanks = iter([blank])

    def answer(_, params, __):
        page = int(params["page"])
        reply = {"data": [{"id": page}]} if 0 < page < 4 else blank
        return next(blanks, reply) if page == 2 else reply

    with serving(answer) as api:
        assert Loads(api, duckdb, path="x", records="/data", http=NUMBERED).run().rows == 3


def test_no_content_ends_the_pages_unless_the_total_is_short(duckdb):
    page = {"data": RECORDS, "next": "a", "n": 7}
    with serving(lambda _, params, __: (204, {}, "") if params else page) as api:
        loads = Loads(api, duckdb, path="x", http=BY_TOKEN | {"total": "/n"})
        assert loads.run().rows == 7
        page["n"] = 9
        assert "`total` is 9" in loads.attempt().error


def test_paging_that_is_added_later_fetches_the_older_pages(duckdb):
    def newest_first(path, params, headers):
        ids = [n for n in (4, 3, 2, 1) if n >= int(params.get("since", 0))]
        return [{"id": n} for n in ids[int(params.get("offset", 0)) :][:2]]

    with serving(newest_first) as api:
        loads = Loads(api, duckdb, cursor="id", key="id", http={"cursor_param": "since"})
        loads.run()
        loads.settings["http"] |= {"paging": "offset", "page_param": "offset"}
        loads.run()
    assert loads.ids() == [1, 2, 3, 4]


@pytest.mark.parametrize(
    ("url", "path", "key"),
    [
        ("/bot${BOT_TOKEN}/x", None, "key-of-the-bot"),
        ("/v6/${K}/", "x", "plainword"),
        ("/v6", "${K}/x", "other-word"),
        ("/hook/${K}", None, "lastword"),
        ("/v6/f3a9c01b77e2/x", None, "f3a9c01b77e2"),
        ("/v6/kQzXwPvLmRtYbNcDfGhJ/x", None, "kQzXwPvLmRtYbNcDfGhJ"),
        ("/v6", "x?appid=77e2f3a9c01b", "77e2f3a9c01b"),
    ],
)
def test_a_key_within_the_address_is_not_shown_or_stored(sqlite, tmp_path, url, path, key):
    statuses, env = [0, 1], dict.fromkeys(("K", "BOT_TOKEN"), key)

    def answer(path, params, _):
        echo = f"no {path} {params} {key if len(key) > 11 else ''}"
        return (404, {}, echo) if statuses[0] else [{"id": 1}, {"id": "x"}]

    with serving(answer) as api:
        table = {"cursor": "id", "key": "id", "path": path, "on_bad_row": "reject"}
        table["columns"] = {"id": {"type": "bigint"}}
        source = {"url": api.url + url, "tables": {"t": table}}
        file = tmp_path / "pipeline.yml"
        file.write_text(json.dumps({"destination": sqlite.url, "sources": {"s": source}}))
        while statuses:
            for command in ("run", "plan"):
                done = run_command(
                    command, file, "--json", env=env if "$" in f"{url}{path}" else {}
                )
                assert done.status == statuses[0] and key not in done.out + done.err
            statuses.pop(0)
    assert sqlite.rows("t") == [(1,)] and key.encode() not in sqlite.path.read_bytes()


@pytest.mark.parametrize("name", ["transactions20240101", "CustomerOrders2024Q1", "sales2024q1"])
def test_a_files_name_is_not_taken_for_a_key(sqlite, name):
    with serving(lambda *_: "id\n1\n") as api:
        assert run_command("copy", f"{api.url}/{name}.csv", sqlite.url).status == 0
    assert sqlite.rows(name) == [(1,)]


@pytest.mark.parametrize("place", ["/", "?appid="])
@pytest.mark.parametrize("key", ["k3pq9xw2", "ZkpQxWmLrTab", "ab12.cd34", "Ab3%2BQz9%3D"])
def test_a_short_key_is_hidden_where_a_variable_holds_the_whole_address(
    sqlite, write_file, key, place
):
    source = {"url": "${FEED}", "tables": {"t": {"path": "items"}}}
    file = write_file(json.dumps({"destination": sqlite.url, "sources": {"s": source}}))
    with serving(lambda path, params, _: (403, {}, f"no {path} {params}")) as api:
        done = run_command("run", file, env={"FEED": f"{api.url}/salesOrders{place}{key}"})
    said = done.out + done.err + sqlite.path.read_text("latin-1")
    assert "/salesOrders/" in said and key[:4] not in said
