"""An API's pages, and records that move while they are read."""

from itertools import chain, count, repeat
from random import Random

import pytest

import tablehaul
from tests.apis import NUMBERED, RECORDS, serving
from tests.loads import Loads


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
        ({"paging": "offset", "page_param": "at"}, 5),
        ({"paging": "offset", "page_param": "at", "overlap": False}, 8),
        ({"paging": "offset", "page_param": "at", "total": "/page/total"}, 3),
        ({"paging": "token", "page_param": "at", "next": "/page/token"}, 6),
        ({"paging": "link", "next": "page.url"}, 6),
        ({"paging": "link"}, 6),
        ({"paging": "link", "total": "/page/total"}, 6),
        (NUMBERED, 9),
        (NUMBERED | {"recheck": False}, 4),
        (NUMBERED | {"total": "page.total"}, 6),
    ],
)
def test_paging(duckdb, http, requests):
    with serving(paged) as api:
        loads = Loads(api, duckdb, path="v1/things", records="/items", http=http)
        loads.run()
    assert (loads.ids(), len(api.requests)) == (list(range(7)), requests)


def test_numbered_pages_that_grow_at_the_front_and_end_in_an_error(duckdb):
    def answer(path, params, headers):
        page = int(params["page"])
        records = [{"id": 99}] * (len(api.requests) > 1) + RECORDS
        some = records[3 * page - 3 : 3 * page]
        return (200, {"X-WP-Total": len(records)}, some) if some else (400, {}, "no such page")

    with serving(answer) as api:
        loads = Loads(api, duckdb, path="x", key="id", http=NUMBERED)
        assert "set `total`" in loads.attempt().error
        api.requests.clear()
        loads.settings["http"] = NUMBERED | {"total": "X-WP-Total"}
        loads.run()
    assert loads.ids() == list(range(7))


@pytest.mark.parametrize("size", [3, 10])
@pytest.mark.parametrize("key", [{}, {"key": "id"}], ids=["no key", "key"])
def test_pages_that_count_from_zero_are_not_read_from_one(duckdb, size, key):
    with serving(lambda _, params, __: RECORDS[size * int(params["page"]) :][:size]) as api:
        loads = Loads(api, duckdb, path="x", http=NUMBERED, **key)
        assert "set `params: {page: 0}`" in loads.attempt().error
        loads.settings["http"] = NUMBERED | {"params": {"page": 0}}
        loads.run()
    assert loads.ids() == list(range(7))


@pytest.mark.parametrize("told", [{}, {"total": "/total"}], ids=["no total", "total"])
@pytest.mark.parametrize("zero", [[], RECORDS[:3]], ids=["empty", "as page 1"])
def test_pages_that_count_from_one_are_not_read_from_zero(duckdb, told, zero):
    def answer(path, params, headers):
        page = int(params["page"])
        records = RECORDS[3 * page - 3 :][:3] if page else zero
        return {"data": records} | ({"total": 7} if told else {})

    with serving(answer) as api:
        loads = Loads(api, duckdb, path="x", http=NUMBERED | told | {"params": {"page": 0}})
        assert ("start at 1" if zero else "set `params: {page: 1}`") in loads.attempt().error


@pytest.mark.parametrize("one", [[], (404, {}, "no such page")], ids=str)
def test_an_api_that_counts_from_zero_may_have_no_records(duckdb, one):
    with serving(lambda _, params, __: one if int(params["page"]) else []) as api:
        http = NUMBERED | {"params": {"page": 0}}
        assert Loads(api, duckdb, path="x", mode="append", http=http).run().rows == 0


@pytest.mark.parametrize(
    "zero",
    [
        [],
        RECORDS,
        RECORDS[:3],
        (400, {}, "pages start at 1"),
        (500, {}, "OFFSET must not be negative"),
        {"errors": [{"field": "page"}]},
        {"message": "no such page"},
        "<html>Not found</html>",
    ],
    ids=str,
)
def test_what_an_api_that_counts_from_one_says_of_page_zero_stops_nothing(duckdb, zero):
    def answer(path, params, headers):
        return RECORDS[3 * int(params["page"]) - 3 :][:3] if int(params["page"]) else zero

    with serving(answer) as api:
        loads = Loads(api, duckdb, path="x", http=NUMBERED)
        loads.run()
    assert loads.ids() == list(range(7))


def test_a_new_record_on_a_page_zero_that_is_page_one_stops_nothing(duckdb):
    def answer(path, params, headers):
        records = [{"id": 99}] * ({"page": "0"} in api.requests) + RECORDS
        return records[3 * max(0, int(params["page"]) - 1) :][:3]

    with serving(answer) as api:
        loads = Loads(api, duckdb, path="x", http=NUMBERED)
        loads.run()
    assert loads.ids() == list(range(7))


@pytest.mark.parametrize(
    ("troubles", "cause"),
    [([], "page 0 has"), ([500, 500], "page 0 has"), ([503] * 60, "did not help")],
    ids=["none", "500", "503"],
)
def test_page_zero_is_not_hidden_by_trouble_or_a_record_like_a_later_one(duckdb, troubles, cause):
    records, replies = [{"v": v} for v in "ABCADEF"], iter(troubles)

    def answer(path, params, headers):
        if params["page"] == "0" and (status := next(replies, None)):
            return status, {"Retry-After": "0"}, ""
        return records[3 * int(params["page"]) :][:3]

    with serving(answer) as api:
        assert cause in Loads(api, duckdb, path="x", http=NUMBERED).attempt().error


def test_a_page_that_comes_again_in_another_envelope(duckdb):
    with serving(lambda _, params, __: {"data": RECORDS, "page": params["page"]}) as api:
        assert "repeats an earlier" in Loads(api, duckdb, path="x", http=NUMBERED).attempt().error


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
    records = [{"n": n} for n in (0, 1, 2, 2, 3)]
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
    assert set(duckdb.rows("t")) - {(0, 0), (1, 1)} == {
        (r["id"], r["u"]) for r in later if r["id"] > 1
    }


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


def serve_and_load(duckdb, answer, **table):
    with serving(answer) as api:
        return Loads(api, duckdb, path="t", records="/items", **table).attempt()


@pytest.mark.parametrize("start", [{}, {"at": 1}], ids=str)
@pytest.mark.parametrize("size", range(1, 8))
def test_offsets_that_count_from_one(duckdb, size, start):
    def answer(path, params, headers):
        return {"total": size, "items": RECORDS[:size][max(int(params["at"]), 1) - 1 :][:3]}

    http = {"paging": "offset", "page_param": "at", "total": "/total", "params": start}
    assert serve_and_load(duckdb, answer, http=http).error is None
    assert duckdb.rows("t") == [(n,) for n in range(size)]


@pytest.mark.parametrize("key", [{}, {"key": "id"}], ids=str)
@pytest.mark.parametrize("pages", [[(0, 1, 2), (3, 1, 5)], [(0, 1, 2), (2, 4, 5)]], ids=str)
def test_an_order_with_ties_stops_the_table(duckdb, pages, key):
    def answer(path, params, headers):
        return {"items": [{"id": n} for n in [*pages, ()][int(params["page"]) - 1]]}

    assert "sort by a unique" in serve_and_load(duckdb, answer, http=NUMBERED, **key).error


@pytest.mark.parametrize(
    ("lists", "http"),
    [
        ([range(7), [5, 0, 1, 2, 3, 4, 6]], NUMBERED | {"total": "/total"}),
        ([range(7), [5, 0, 1, 2, 3, 4, 6]], NUMBERED),
        ([range(7), range(1, 7), [9, *range(1, 7)]], NUMBERED),
        ([range(4), [0, 1, 3, 2]], NUMBERED),
        ([*[range(12)] * 3, range(1, 12), [99, *range(1, 12)]], NUMBERED),
        ([*[range(7)] * 3, range(1, 7), [99, *range(1, 7)]], NUMBERED),
        ([*[range(12)] * 2, *[range(1, 12)] * 3, [99, *range(1, 12)]], NUMBERED),
        ([range(7), range(1, 7)], {"paging": "token", "page_param": "after", "next": "/next"}),
    ],
    ids=[
        "an unread one moves up",
        "with no `total`",
        "one goes, one comes",
        "a read one moves down",
        "a shift that is undone at once",
        "the same, at the end",
        "they shift and shift back",
        "a token",
    ],
)
def test_no_record_is_missed(duckdb, lists, http):
    states = chain(lists, repeat(lists[-1]))

    def answer(path, params, headers):
        ids, start = next(states), int(params.get("after", 3 * int(params.get("page", 1)) - 3))
        following = start + 3 if start + 3 < len(ids) else None
        return {"total": len(ids), "next": following, "items": [{"id": n} for n in ids[start:][:3]]}

    with serving(answer) as api:
        loads = Loads(api, duckdb, path="t", records="/items", key="id", http=http)
        tablehaul.run(loads.pipeline | {"retries": 1}).raise_for_failure()
    ids = loads.ids()
    assert len(ids) == len(set(ids)) and set(ids) >= set(lists[0]) & set(lists[-1])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("http", [NUMBERED, {"paging": "offset", "page_param": "at"}], ids=str)
def test_a_busy_api_with_a_key_is_read_in_one_go(duckdb, http, seed):
    random, records = Random(seed), [{"id": n, "u": n} for n in range(200)]
    clock = count(200)

    def answer(path, params, headers):
        if len(api.requests) % 5 == 0:
            records.append(records.pop(random.randrange(200)) | {"u": next(clock)})
        start = int(params.get("at", 10 * int(params.get("page", 1)) - 10))
        return records[start:][:10]

    with serving(answer) as api:
        loads = Loads(api, duckdb, path="t", key="id", cursor="u", http=http)
        loads.run()
        assert {r["id"] for r in records if r["u"] < 200} <= set(loads.ids())


def test_a_total_that_lags_cuts_off_no_record(duckdb):
    states = chain([RECORDS[:6]], repeat([{"id": 9}, *RECORDS[:6]]))

    def answer(path, params, headers):
        return {"total": 6, "items": next(states)[3 * int(params["page"]) - 3 :][:3]}

    serve_and_load(duckdb, answer, http=NUMBERED | {"total": "/total"})
    assert duckdb.rows("t") == [(n,) for n in range(6)]


def test_a_token_that_is_good_for_one_use_is_sent_once(duckdb):
    pages = {None: ("b", RECORDS[:3]), "b": ("c", RECORDS[3:6]), "c": (None, RECORDS[6:])}

    def answer(path, params, headers):
        token, items = pages.pop(params.get("cursor"))
        return {"next": token and f"/t?cursor={token}&limit=3&from=1700000000", "items": items}

    assert serve_and_load(duckdb, answer, http={"paging": "link", "next": "/next"}).rows == 7


def test_a_scroll_starts_again_after_a_lost_reply(duckdb):
    left, failures = [], [(504, {}, "")]

    def answer(path, params, headers):
        left[:] = left[3:] if params else RECORDS
        return failures.pop() if params and failures else {"next": "same", "items": left[:3]}

    with serving(answer) as api:
        http = {"paging": "token", "page_param": "scroll_id", "next": "/next"}
        loads = Loads(api, duckdb, path="t", records="/items", http=http)
        tablehaul.run(loads.pipeline | {"retries": 1}).raise_for_failure()
    assert loads.ids() == list(range(7))


@pytest.mark.parametrize(
    ("http", "body"),
    [
        ({}, {"data": RECORDS, "page": 1, "per_page": 7}),
        ({}, {"data": RECORDS, "meta": {"limit": 7}}),
        ({"params": {"pageSize": 7}}, RECORDS),
        ({"params": {"per_page": 7}, "paging": "link"}, RECORDS),
    ],
)
def test_a_lone_page_that_is_full_may_not_be_all(duckdb, http, body):
    with serving(lambda *_: (200, {}, body)) as api:
        assert "its only page is full" in Loads(api, duckdb, path="x", http=http).attempt().error
        for cure in ({"recheck": False}, {"paging": "none"}):
            assert Loads(api, duckdb, path="x", http=http | cure).run().rows == 7


@pytest.mark.parametrize("beside", [{"per_page": 8}, {"size": 7}, {"limit": 7, "total": 7}])
def test_a_lone_page_that_is_all(duckdb, beside):
    with serving(lambda *_: (200, {}, {"data": RECORDS} | beside)) as api:
        assert Loads(api, duckdb, path="x").run().rows == 7


@pytest.mark.parametrize("http", [{}, {"params": {"per_page": 500}}, {"paging": "link"}], ids=str)
def test_a_lone_page_of_a_usual_size_may_not_be_all(duckdb, http):
    with serving(lambda *_: (200, {}, [{"id": n} for n in range(100)])) as api:
        assert "just 100 records" in Loads(api, duckdb, path="x", http=http).attempt().error
        assert Loads(api, duckdb, path="x", http=http | {"recheck": False}).run().rows == 100


def test_an_increment_may_have_a_usual_size(duckdb):
    records = [{"id": 0}]
    with serving(lambda *_: (200, {}, records)) as api:
        loads = Loads(api, duckdb, path="x", key="id", cursor="id", http={"cursor_param": "since"})
        loads.run()
        records += [{"id": n} for n in range(1, 20)]
        loads.run()
    assert loads.ids() == list(range(20))


@pytest.mark.parametrize("http", [{"page_param": "page"}, {"next": "/more"}], ids=str)
def test_keys_for_pages_need_paging(duckdb, http):
    with serving(lambda *_: (200, {}, RECORDS)) as api:
        assert "needs `paging`" in Loads(api, duckdb, path="x", http=http).attempt().error


@pytest.mark.parametrize(
    ("headers", "beside"),
    [
        ({}, {"info": {"more_records": True}}),
        ({}, {"pagination": {"more_items_in_collection": True}}),
        ({}, {"next_start": 7}),
        ({"Content-Range": "items 0-6/8"}, {}),
    ],
    ids=str,
)
def test_rarer_signs_of_another_page(duckdb, headers, beside):
    with serving(lambda *_: (200, headers, {"data": RECORDS} | beside)) as api:
        assert "there is another page" in Loads(api, duckdb, path="x").attempt().error


def test_a_range_that_is_all(duckdb):
    with serving(lambda *_: (200, {"Content-Range": "0-6/7"}, RECORDS)) as api:
        assert Loads(api, duckdb, path="x").run().rows == 7


def test_an_empty_page_is_no_end_if_more_are_counted(duckdb):
    def answer(path, params, headers):
        return 200, {}, {"data": RECORDS * (params["p"] == "1"), "total_pages": 3}

    with serving(answer) as api:
        http = {"paging": "page", "page_param": "p", "params": {"p": 1}}
        pipeline = Loads(api, duckdb, path="x", records="/data", http=http).pipeline
        assert "page 2 is empty" in tablehaul.run(pipeline | {"retries": 0}).tables[0].error


@pytest.mark.parametrize("zone", ["America/New_York", "-03:00", "Asia/Tokyo"])
def test_an_api_that_goes_by_local_time_is_asked_early_enough(duckdb, zone):
    records = []

    def answer(path, params, headers):
        return 200, {}, [each for each in records if each["u"] >= params.get("since", "")]

    with serving(answer) as api:
        http = {"cursor_param": "since", "cursor_format": "%Y-%m-%d %H:%M:%S"}
        loads = Loads(api, duckdb, path="x", key="id", cursor="u", timezone=zone, http=http)
        for hour in (10, 11):
            records.append({"id": hour, "u": f"2025-01-01 {hour}:00:00"})
            loads.run()
    assert loads.ids() == [10, 11]
