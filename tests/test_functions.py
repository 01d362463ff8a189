"""Python functions as sources."""

import pickle
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from urllib.parse import quote

import pyarrow as pa
import pytest

import tablehaul
from tablehaul.engine import streams
from tablehaul.testing import DuckdbStore
from tests.conftest import DESTINATIONS, SQL_ENGINES
from tests.forking import run_command


@pytest.mark.parametrize("engine", DESTINATIONS)
def test_a_function_with_a_cursor_loses_no_tie_and_repeats_no_row(new_store, engine):
    destination, log, asked = new_store(engine), [{"n": 1}, {"n": 2}, {"n": 2}], []

    def t(since):
        asked.append(since)
        yield from (row for row in log if since is None or row["n"] >= since)

    for more in ([], [], [{"n": 2}, {"n": 3, "note": "new"}], [{"n": 4}], []):
        log += more
        tablehaul.copy(t, destination.url, cursor="n", mode="append").raise_for_failure()
    assert asked == [None, 1, 1, None, 1, 1]
    assert destination.rows("t") == [(1, None), *[(2, None)] * 3, (3, "new"), (4, None)]


@pytest.mark.parametrize("mode", ["merge", "append"])
def test_a_number_that_comes_late_is_loaded(duckdb, monkeypatch, mode):
    ids, asked = [1, *range(2, 2000, 2), 5003], []

    def t(since):
        asked.append(since)
        return [{"id": id} for id in ids if id >= (since or 0)]

    for more in ([], [5002, 5005], [5004], [], [], []):
        ids += more
        assert not load(t, duckdb, cursor="id", key="id", mode=mode).error
        if more == [5004]:
            monkeypatch.setattr(streams, "FEW_MINUTES", timedelta(0))
    assert duckdb.rows("t") == [(id,) for id in sorted(ids)]
    assert asked == [None, 2, 2, 2, 5003, 5005]


def test_records_with_no_key_do_not_replace_each_other_in_later_runs(duckdb):
    records = [{"n": 1, "email": None}, {"n": 5000, "email": "a"}]

    def t(since):
        return [record for record in records if record["n"] >= (since or 0)]

    for lookback in (None, None, 0):
        assert not load(t, duckdb, cursor="n", key="email", lookback=lookback).error
    records.append({"n": 5001, "email": None})
    error = load(t, duckdb, cursor="n", key="email", lookback=0).error
    assert "no value in the key email" in error
    assert duckdb.rows("t") == [(1, None), (5000, "a")]


def test_a_function_takes_no_tables(duckdb):
    with pytest.raises(tablehaul.ConfigError, match="takes no `tables`"):
        tablehaul.copy(lambda: [{"n": 1}], duckdb.url, tables="other")


@pytest.mark.parametrize("value", ["9", "1798779712.000200"])
def test_a_cursor_of_digits_as_text_needs_a_type(duckdb, value):
    result = tablehaul.copy(lambda: [{"id": 1, "u": value}], duckdb.url, cursor="u", key="id")
    assert "`type`" in result.tables[0].error


def test_a_future_date_hides_no_row(duckdb):
    asked = []

    def t(since):
        asked.append(since)
        return [{"id": year, "at": datetime(year, 1, 1, tzinfo=UTC)} for year in (2020, 2999)]

    for _ in range(2):
        tablehaul.copy(t, duckdb.url, cursor="at", key="id").raise_for_failure()
    assert asked[1] == datetime(2019, 12, 31, 23, 55, tzinfo=UTC)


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


def test_another_function_starts_from_the_beginning(duckdb, write_file):
    code = "def {}(since): return [{{'id': n}} for n in {} if n >= (since or 0)]\n"
    feed = write_file(code.format("new", [8, 9]) + code.format("old", [1, 2]), "feed.py")
    for name in ("new", "old"):
        table = {"function": f"{feed}:{name}", "cursor": "id", "key": "id"}
        tablehaul.run({"destination": duckdb.url, "sources": {"s": {"tables": {"t": table}}}})
    assert duckdb.rows("t") == [(1,), (2,), (8,), (9,)]


def test_a_large_arrow_table_is_spooled_once(duckdb, monkeypatch):
    table, sizes, dump = pa.table({"n": pa.arange(0, 2_000_000)}), [], pickle.dump
    monkeypatch.setattr(
        pickle, "dump", lambda it, file: (dump(it, file), sizes.append(file.tell()))
    )
    sources = {"s": {"tables": {"t": {"function": lambda: table}}}}
    assert tablehaul.run({"destination": duckdb.url, "sources": sources}).rows == len(table)
    assert sizes[-1] < 3 * table.nbytes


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


@pytest.mark.parametrize("ticks", [1, 1000])
def test_a_cursor_of_seconds_since_1970_has_a_lookback(duckdb, ticks):
    now = int(time.time())
    records = [{"id": 1, "u": (now - 900) * ticks}, {"id": 2, "u": (now + 2) * ticks}]

    def changed(since):
        yield [record for record in records if since is None or record["u"] >= since]

    tablehaul.copy(changed, duckdb.url, to="t", cursor="u", key="id").raise_for_failure()
    records[0]["u"] = (now - 60) * ticks
    tablehaul.copy(changed, duckdb.url, to="t", cursor="u", key="id").raise_for_failure()
    assert duckdb.rows("t") == [(record["id"], record["u"]) for record in records]


@pytest.mark.parametrize("engine", DESTINATIONS)
@pytest.mark.parametrize(
    "runs",
    [
        [[10], [10.0, 9.5], [10.0, 9.5, 3.25]],
        [[Decimal("1.5")], [Decimal("1.50"), Decimal("2.25")]],
        [["2024-01-01"], ["2024-01-01", "2024-01-02 10:00:00"]],
    ],
    ids=["floats", "decimals", "dates"],
)
def test_a_value_that_comes_again_in_a_wider_form_is_not_doubled(new_store, engine, runs):
    destination = new_store(engine)
    for values in runs:
        records = [{"u": 1, "v": value} for value in values]
        result = tablehaul.copy(
            lambda given=records: given, destination.url, to="t", cursor="u", mode="append"
        )
        assert result.raise_for_failure().tables[0].table_rows == len(values)
    assert len(destination.rows("t")) == len(runs[-1])


@pytest.mark.parametrize(("account", "expected"), [(None, [None, 7]), ("ours", [7])])
def test_a_token_among_the_options_is_a_login(duckdb, account, expected):
    asked = []

    def orders(since, token):
        asked.append(since)
        yield {"id": 7}

    for token in ("first", "second"):
        settings = {"options": {"token": token}, "account": account}
        tablehaul.copy(
            orders, duckdb.url, cursor="id", key="id", settings=settings
        ).raise_for_failure()
    assert asked == [None, *expected]


def load(function, destination, **settings):
    [table] = tablehaul.copy(function, destination.url, to="t", settings=settings).tables
    return table


def accounts(since, token):
    """Those of `b` have the same ids, and are older."""
    name = "b" if "--b" in str(token) else "a"
    days = {"a": [7, 8], "b": [1, 2, 3]}[name]
    return [{"id": id, "day": day, "v": name} for id, day in enumerate(days, 1)]


@pytest.mark.parametrize("login", [str, lambda name: {"key": name}, lambda name: ["me", name]])
def test_in_a_whole_read_the_source_wins(duckdb, login):
    for name in "ab":
        options = {"token": login(f"--{name}")}
        assert not load(accounts, duckdb, cursor="day", key="id", options=options).error
    assert duckdb.rows("t") == [(n, n, "b") for n in (1, 2, 3)]


@pytest.mark.parametrize(("cure", "rows"), [("add", 4), ("ignore", 2)])
def test_an_append_stops_at_another_accounts_rows_under_the_same_ids(duckdb, cure, rows):
    ids = {"a": [1, 2], "b": [0]}

    def events(token):
        return [{"id": id, "v": token} for id in ids[token]]

    def append(token, **more):
        keys = {"cursor": "id", "key": "id", "mode": "append", "options": {"token": token}}
        return load(events, duckdb, **keys, **more).error

    assert not append("a") and not append("b")
    ids["b"] = [1, 2]
    assert "under the same ids" in append("b")
    assert not append("b", on_reused_cursor=cure) and len(duckdb.rows("t")) == rows + 1


@pytest.mark.parametrize("day", ["2024-05-01", "2024-05-01T00:00:00Z", "week-18", 20240501])
def test_an_append_stops_at_another_accounts_rows_of_the_same_day(duckdb, day):
    ids = {"a": [1, 2], "b": [3]}

    def totals(token):
        return [{"id": id, "day": day, "v": token} for id in ids[token]]

    def append(token):
        keys = {"cursor": "day", "key": "id", "mode": "append", "options": {"token": token}}
        return load(totals, duckdb, **keys).error

    assert not append("a") and not append("b") and not append("b")
    ids["b"] = [2, 3]
    assert "under the same ids" in append("b") and len(duckdb.rows("t")) == 3


def test_another_accounts_ids_are_noticed_while_catching_up(duckdb):
    def recent(since, token):
        ids = {"a": range(1, 6), "b": range(8 if since is None else since, 10)}[token]
        return [{"id": id, "v": token} for id in ids]

    keys = {"cursor": "id", "key": "id", "mode": "append"}
    assert not load(recent, duckdb, options={"token": "a"}, **keys).error
    assert "under the same ids" in load(recent, duckdb, options={"token": "b"}, **keys).error


@pytest.mark.parametrize("key", ["id", None])
def test_a_field_that_was_not_backfilled_comes_with_the_next_whole_read(duckdb, key):
    records = [{"id": 1, "v": "a"}, {"id": 2, "v": "b"}]

    def events(since, token):
        return [record for record in records if record["id"] >= (since or 0)]

    def append(token):
        keys = {"cursor": "id", "key": key, "mode": "append", "backfill": False, "lookback": 0}
        assert not load(events, duckdb, options={"token": token}, **keys).error
        return [row[2:] for row in duckdb.rows("t")]

    append("one")
    records[:] = [record | {"n": 7} for record in (*records, {"id": 3, "v": "c"})]
    assert append("one")[0] == append("one")[0] == (None,)
    assert append("two") == [(7,)] * 3


def test_a_position_that_is_set_by_hand_keeps_its_account(duckdb):
    table = {"function": accounts, "cursor": "day", "key": "id", "options": {"token": "--a"}}
    pipeline = {"destination": duckdb.url, "sources": {"s": {"tables": {"t": table}}}}
    tablehaul.run(pipeline).raise_for_failure()
    tablehaul.set_position(pipeline, "7", tables="t").raise_for_failure()
    table["options"] = {"token": "--b"}
    assert "its login has changed" in tablehaul.run(pipeline).tables[0].notes[0]


@pytest.mark.parametrize("mode", ["merge", "append"])
def test_a_new_field_is_filled_in_earlier_records(duckdb, mode):
    records, asked = [{"id": 1}, {"id": 2}], []

    def t(since):
        asked.append(since)
        return [record for record in records if record["id"] >= (since or 0)]

    load(t, duckdb, cursor="id", key="id", mode=mode)
    records[:] = [record | {"v": "x"} for record in records]
    for more in ([], [{"id": 3}], [], [{"id": 4, "v": "y"}]):
        records += more
        assert not load(t, duckdb, cursor="id", key="id", mode=mode).error
    assert duckdb.rows("t") == [(1, "x"), (2, "x"), (3, None), (4, "y")]
    assert asked.count(None) == 2


def test_another_function_or_lookback_starts_over(duckdb):
    asked = []

    def one(region, since):
        asked.append(since)
        return [{"id": 7}]

    def other(region, since):
        return one(region, since)

    for function, region, lookback in [
        (one, "eu", None),
        (one, "eu", None),
        (one, "us", None),
        (other, "us", None),
        (other, "us", 5),
    ]:
        load(partial(function, region), duckdb, cursor="id", key="id", lookback=lookback)
    assert asked == [None, 7] * 3 + [None, 2]


def test_a_login_among_the_options_is_in_no_error(duckdb):
    def t(auth):
        raise ValueError(f"401 for https://example.com/?t={quote(auth['key'], safe='')}")

    assert "?t=***" in load(t, duckdb, options={"auth": {"key": "s3/cr+et"}}).error


@pytest.mark.parametrize("cause", ["field", "token"])
def test_a_whole_read_that_gives_only_recent_records_loses_none(duckdb, cause):
    records = [{"id": n} for n in range(3)]

    def t(since, token):
        return records[-3:] if since is None else records[since:]

    load(t, duckdb, cursor="id", key="id", options={"token": "a"})
    records += [{"id": n} for n in range(3, 12)]
    records[4] |= {"v": "x"} if cause == "field" else {}
    token = "b" if cause == "token" else "a"
    assert not load(t, duckdb, cursor="id", key="id", options={"token": token}).error
    assert [row[0] for row in duckdb.rows("t")] == list(range(12))


def test_a_function_that_is_edited_is_read_whole(duckdb, tmp_path):
    table = {"function": f"{tmp_path}/feed.py:t", "cursor": "id", "key": "id"}
    pipeline = {"destination": duckdb.url, "sources": {"s": {"tables": {"t": table}}}}
    for factor in (1, 100):
        rows = f"[dict(id=n, v=n * {factor}) for n in range(since or 1, 3)]"
        (tmp_path / "feed.py").write_text(f"def t(since):\n    return {rows}\n")
        tablehaul.run(pipeline).raise_for_failure()
    assert duckdb.rows("t") == [(1, 100), (2, 200)]


def test_a_function_that_drains_a_queue_loses_nothing_to_a_new_field(duckdb):
    queue = []

    def t():
        while queue:
            yield queue.pop()

    for record in ({"id": 1}, {"id": 2, "v": "x"}):
        queue.append(record)
        assert not load(t, duckdb, cursor="id", key="id").error
    assert duckdb.rows("t") == [(1, None), (2, "x")]


@pytest.mark.parametrize("engine", ["duckdb", "parquet"])
@pytest.mark.parametrize("key", ["id", None])
def test_a_backfill_that_fails_is_done_by_the_next_run(new_store, engine, key):
    destination, more, is_down = new_store(engine), {}, []

    def t(since):
        if since is None and is_down:
            raise ValueError(is_down.pop())
        return [{"id": n, **more} for n in range(since or 1, 3)]

    def append():
        return load(t, destination, cursor="id", key=key, mode="append").error

    assert not append()
    more["v"], is_down[:] = "x", ["down"]
    assert "down" in append() and not append()
    assert destination.rows("t") == [(1, "x"), (2, "x")]


@pytest.mark.parametrize(("name", "ahead"), [("u", 90 * 86_400), ("u", 10**9), ("updated", 10**12)])
def test_a_future_time_since_1970_is_not_asked_from(duckdb, monkeypatch, name, ahead):
    monkeypatch.setattr(streams, "FEW_MINUTES", timedelta(0))
    now, asked = int(time.time()), []

    def t(since):
        asked.append(since)
        records = [{"id": 1, name: now - 900}, {"id": 2, name: now + ahead}]
        return [record for record in records if record[name] >= (since or 0)]

    for _ in range(4):
        assert not load(t, duckdb, cursor=name, key="id").error
    assert asked[-1] == now - 900


@pytest.mark.parametrize(("lookback", "last"), [(None, None), (0, "ch_Zk1")])
def test_text_is_not_taken_to_grow(duckdb, lookback, last):
    asked = []

    def t(since):
        asked.append(since)
        return [{"id": "ch_3aB"}, {"id": "ch_Zk1"}]

    results = [load(t, duckdb, cursor="id", key="id", lookback=lookback) for _ in range(2)]
    assert asked == [None, last]
    assert any("`lookback: 0`" in note for note in results[1].notes) == (last is None)


TIMES = {
    "instant": lambda at: at,
    "local": lambda at: at.replace(tzinfo=None),
    "date": lambda at: at.date(),
    "seconds": lambda at: int(at.timestamp()),
}


@pytest.mark.parametrize("value", TIMES.values(), ids=TIMES)
@pytest.mark.parametrize("engine", [*SQL_ENGINES, "delta"])
def test_a_record_from_the_future_can_be_corrected(new_store, engine, value):
    destination, now = new_store(engine), datetime.now(UTC)
    for days in ([(1, -3), (2, 365)], [(1, -4), (2, -1)]):
        records = [{"id": id, "u": value(now + timedelta(n)), "n": n} for id, n in days]
        assert not load(lambda: records, destination, cursor="u", key="id").error  # noqa: B023
    assert [(id, n) for id, _, n in destination.rows("t")] == [(1, -3), (2, -1)]


@pytest.mark.parametrize("value", TIMES.values(), ids=TIMES)
def test_future_records_do_not_hide_those_of_a_source_that_is_behind(duckdb, value):
    now = datetime.now(UTC)
    days = [-4, *range(400, 1600)]

    def t(since):
        records = ({"id": n, "u": value(now + timedelta(n))} for n in days)
        return [record for record in records if since is None or record["u"] >= since]

    assert not load(t, duckdb, cursor="u", key="id").error
    days.append(-3)
    assert load(t, duckdb, cursor="u", key="id").inserted == 1


def test_a_placeholder_is_not_the_position(duckdb, monkeypatch):
    monkeypatch.setattr(streams, "FEW_MINUTES", timedelta(0))
    days, asked = [20250101, 20250131, 99991231], []

    def t(since):
        asked.append(since)
        return [{"day": day} for day in days if day >= (since or 0)]

    for _ in range(4):
        assert not load(t, duckdb, cursor="day", key="day").error
    assert asked == [None, 20250101, 20250131, 20250131]


@pytest.mark.parametrize(("version", "winner"), [(100_000, "first"), (2**31 - 1, "second")])
def test_only_a_placeholder_yields_to_a_lower_version(duckdb, version, winner):
    others = [{"id": n, "version": n, "v": "other"} for n in range(2, 6)]
    for v, at in [("first", version), ("second", 99_999)]:
        records = [{"id": 1, "version": at, "v": v}, *others]
        assert not load(lambda: records, duckdb, cursor="version", key="id").error  # noqa: B023
    assert duckdb.rows("t")[0][2] == winner
