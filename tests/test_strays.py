"""Values far above a cursor's others hide no row."""

from datetime import UTC, date, datetime, timedelta

import pytest

import tablehaul
from tablehaul.engine import cursors, streams
from tablehaul.testing import samples
from tablehaul.testing.samples import INT32, INT64, TEXT, TIMESTAMP, Type
from tests.conftest import SQL_ENGINES
from tests.cursors import day
from tests.loads import Loads


def counted(ticks):
    return lambda at: int(at.timestamp()) * ticks


def digits(form):
    return lambda at: int(at.strftime(form))


def ahead(days):
    return lambda number, now: number(now + timedelta(days))


STRAYS = {
    "an hour": ("u", counted(1), ahead(1 / 24)),
    "months": ("u", counted(1000), ahead(90)),
    "years": ("u", counted(1), ahead(900)),
    "another unit": ("u", counted(1), lambda _, now: counted(1000)(now)),
    "largest": ("u", counted(1), lambda *_: 2**31 - 1),
    "never": ("updatedAt", counted(1000), lambda *_: 2**62),
    "last day": ("u", digits("%Y%m%d"), lambda *_: 99991231),
    "mistyped day": ("u", digits("%Y%m%d"), ahead(3650)),
    "tomorrow": ("u", digits("%Y%m%d%H%M%S"), ahead(1)),
    "month": ("u", digits("%Y%m"), ahead(400)),
    "milliseconds": ("u", lambda at: digits("%Y%m%d%H%M%S")(at) * 1000, ahead(365)),
    "nines": ("id", lambda at: int(at.timestamp()) % 10**8 // 60, lambda *_: 999_999_999),
    "far id": ("id", lambda at: int(at.timestamp()) % 10**8 // 60, lambda *_: 10**10),
}


@pytest.mark.parametrize("engine", SQL_ENGINES)
@pytest.mark.parametrize(("name", "number", "stray"), STRAYS.values(), ids=STRAYS)
def test_a_stray_number_hides_no_row(new_store, duckdb, engine, name, number, stray):
    source, now = new_store(engine), datetime.now(UTC)
    rows = [(0, 0), (1, number(now - timedelta(3))), (2, stray(number, now))]
    source.create("t", {"n": INT32, name: INT64}, rows, key=["n"])
    loads = Loads(source, duckdb, cursor=name)
    for n in (3, 4):
        loads.run()
        source.insert("t", [(n, number(now - timedelta(minutes=n)))])
    loads.run()
    assert [row[0] for row in duckdb.rows("t")] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("number", "strays"),
    [
        (digits("%Y%m%d"), lambda number, now: [number(now + timedelta(10)), 20991231]),
        (counted(1), lambda number, now: [number(now + timedelta(n)) for n in (10, 900)]),
        (lambda at: counted(1)(at) // 60, lambda *_: [900_000_001, 900_000_002]),
        (lambda at: counted(1)(at) // 60, lambda number, now: [number(now) * 11 // 10]),
    ],
)
def test_several_strays_hide_no_row(sqlite, duckdb, number, strays):
    now = datetime.now(UTC)
    values = [number(now - timedelta(4)), number(now - timedelta(3)), *strays(number, now)]
    sqlite.create("t", {"u": INT64}, [(value,) for value in values])
    (loads := Loads(sqlite, duckdb, cursor="u", key="u")).run()
    for days in (2, 1):
        values.append(number(now - timedelta(days)))
        sqlite.insert("t", [(values[-1],)])
        loads.run()
    assert loads.ids() == sorted(values)


def test_a_stray_that_the_ids_come_near_hides_no_row(sqlite, duckdb):
    sqlite.create("t", {"id": INT64}, [(1,), (500_000,)], key=["id"])
    loads, ids = Loads(sqlite, duckdb, cursor="id", lookback=0), [2, 497_000, 499_990, 499_999]
    for id in ids:
        sqlite.insert("t", [(id,)])
        loads.run()
    assert loads.ids() == [1, *ids, 500_000] and loads.state().reads_from == "500000"


@pytest.mark.parametrize(
    ("name", "now"),
    [("last_change", digits("%Y%m")), ("last_change", digits("%Y%m%d")), ("id", counted(1))],
)
def test_a_counter_passes_the_clock(sqlite, duckdb, name, now):
    first = now(datetime.now(UTC)) - 100
    sqlite.create("t", {name: INT64}, [(first + n,) for n in range(12_000)], key=[name])
    (loads := Loads(sqlite, duckdb, cursor=name, lookback=0)).run()
    assert int(loads.state().reads_from) > first + 100 + 1300


def test_a_takeover_does_not_wait_above_a_row_that_the_source_has_lost(sqlite, duckdb):
    sqlite.create("t", {"n": INT64}, [(1,), (2,)])
    duckdb.create("t", {"n": INT64}, [(1,), (500_000,)])
    loads = Loads(sqlite, duckdb, adopt=True, cursor="n", mode="append", start_at="last")
    assert "reaches only 2" in loads.attempt().error
    loads.settings["start_at"] = "1"
    loads.run()
    assert loads.ids() == [1, 2, 500_000]


def test_a_stray_hides_no_row_once_the_row_below_it_is_deleted(postgres, duckdb):
    postgres.create("t", {"id": INT64}, [(1,), (2,), (500_000,)], key=["id"])
    (loads := Loads(postgres, duckdb, cursor="id")).run()
    postgres.sql("DELETE FROM t WHERE id = 2")
    loads.run()
    postgres.insert("t", [(3,)])
    loads.run()
    assert loads.ids() == [1, 2, 3, 500_000]


@pytest.mark.parametrize("source", ["table", "function"])
@pytest.mark.parametrize("value", [lambda at: at, digits("%Y%m%d%H%M%S")], ids=["time", "digits"])
def test_a_repeated_hour_after_a_quiet_spell_is_read(sqlite, duckdb, monkeypatch, source, value):
    for module in cursors, streams:
        monkeypatch.setattr(module, "FEW_MINUTES", timedelta(0))
    first, late = value(day(1)), value(day(1) - timedelta(minutes=45))
    rows = [(1, value(day(0))), (2, first)]
    sqlite.create("t", {"id": INT32, "u": INT64 if isinstance(first, int) else TIMESTAMP}, rows)

    def t(since):
        return [{"id": id, "u": u} for id, u in rows if since is None or u >= since]

    def load():
        origin = t if source == "function" else sqlite.url
        tablehaul.copy(origin, duckdb.url, cursor="u", key="id").raise_for_failure()

    for _ in range(3):
        load()
    rows.append((3, late))
    sqlite.insert("t", rows[-1:])
    load()
    assert [row[0] for row in duckdb.rows("t")] == [1, 2, 3]


LAST_STRAYS = {
    **{name: (INT64, *STRAYS[name]) for name in ("last day", "nines")},
    "an hour": (INT64, "updated", counted(1), ahead(1 / 24)),
    "next week": (TIMESTAMP, "u", lambda at: at.replace(tzinfo=None), ahead(7)),
    "end of time": (samples.DATE, "u", lambda at: at.date(), lambda *_: date(9999, 12, 31)),
}


@pytest.mark.parametrize(("type", "name", "value", "stray"), LAST_STRAYS.values(), ids=LAST_STRAYS)
@pytest.mark.parametrize("way", ["since", "merge", "append", "written out"])
def test_a_stray_is_not_the_last_value(postgres, duckdb, way, type, name, value, stray):
    now = datetime.now(UTC).replace(microsecond=0)
    rows = [(0, value(now - timedelta(9))), (1, value(now - timedelta(3))), (2, stray(value, now))]
    for store in postgres, duckdb:
        store.create("t", {"n": INT32, name: type}, rows)
    loads = Loads(postgres, duckdb, adopt=True)
    options = {"since": "last", "column": name} if way == "since" else {}
    if not options:
        start = str(rows[-1][1]) if way == "written out" else "last"
        loads.settings |= {"cursor": name, "start_at": start}
        loads.settings |= {"mode": "append"} if way == "append" else {"key": "n"}
    for n in (3, 4):
        postgres.insert("t", [(n, value(now - timedelta(minutes=50 - 10 * n)))])
        loads.run(**options)
    assert sorted(loads.ids()) == [0, 1, 2, 3, 4]


def test_with_a_key_a_far_id_is_not_the_last_value(sqlite, duckdb):
    sqlite.create("t", {"id": INT64}, [(1,), (2,), (500_000,)], key=["id"])
    duckdb.create("t", {"id": INT64}, [(1,), (500_000,)])
    (loads := Loads(sqlite, duckdb, adopt=True, cursor="id", start_at="last")).run()
    sqlite.insert("t", [(3,)])
    loads.run()
    assert loads.ids() == [1, 2, 3, 500_000]


@pytest.mark.parametrize("engine", SQL_ENGINES)
@pytest.mark.parametrize("type", [INT64, Type("decimal", 12, 2)])
def test_another_tools_last_row_is_not_read_again(new_store, duckdb, engine, type):
    source = new_store(engine)
    source.create("t", {"n": type, "v": TEXT}, [(1, "old"), (2, "old"), (3, "new")])
    duckdb.create("t", {"n": type, "v": TEXT}, [(1, "OLD"), (2, "OLD")])
    loads = Loads(source, duckdb, adopt=True, cursor="n", mode="append", start_at="last")
    assert [loads.run().inserted for _ in range(2)] == [1, 0]


THIS_MONTH = int(f"{date.today():%Y%m}")
LIKE_STRAYS = {
    "a jump": [*range(1, 50), *range(10_501, 10_550)],
    "months": [*range(THIS_MONTH - 20, THIS_MONTH + 30)],
    "nines": [*range(999_880, 999_930)],
}


@pytest.mark.parametrize("ids", LIKE_STRAYS.values(), ids=LIKE_STRAYS)
class TestIdsThatLookLikeStrays:
    @pytest.fixture(autouse=True)
    def table(self, sqlite, ids):
        sqlite.sql("CREATE TABLE t (n INTEGER PRIMARY KEY, v text)")
        sqlite.insert("t", [(n, "old") for n in ids])

    def test_another_tools_rows_are_not_read_again(self, sqlite, duckdb, ids):
        sqlite.sql("CREATE TABLE keyless AS SELECT * FROM t", "DROP TABLE t")
        sqlite.sql("ALTER TABLE keyless RENAME TO t")
        sqlite.insert("t", [(ids[-1] + 1, "new")])
        duckdb.create("t", {"n": INT64, "v": TEXT}, [(n, "OLD") for n in ids])
        loads = Loads(sqlite, duckdb, adopt=True, cursor="n", mode="append", start_at="last")
        assert [loads.run().inserted for _ in range(2)] == [1, 0]

    def test_since_last_keeps_what_the_source_has_purged(self, sqlite, duckdb, ids):
        (loads := Loads(sqlite, duckdb)).run()
        sqlite.sql(f"DELETE FROM t WHERE n < {ids[-1]}")
        loads.run(since="last", column="n")
        assert loads.ids() == ids

    def test_their_reuse_is_noticed(self, sqlite, duckdb, ids):
        (loads := Loads(sqlite, duckdb, cursor="n", mode="append")).run()
        sqlite.sql(f"UPDATE t SET v = 'another' WHERE n > {ids[-10]}")
        assert "on_reused_cursor" in loads.attempt().error


def test_a_stray_time_that_has_since_passed_is_not_the_last_value(postgres, duckdb):
    now = datetime.now(UTC)
    rows = [(1, now - timedelta(1)), (2, now + timedelta(1))]
    postgres.create("t", {"id": INT32, "ts": samples.INSTANT}, rows)
    (loads := Loads(postgres, duckdb)).run()
    for store in postgres, duckdb:
        store.sql("UPDATE t SET ts = now() WHERE id = 2")
    postgres.insert("t", [(3, now - timedelta(minutes=1))])
    loads.run(since="last", column="ts")
    assert loads.ids() == [1, 2, 3]


@pytest.mark.parametrize("engine", SQL_ENGINES)
def test_since_last_keeps_the_past_of_a_forecast(duckdb, new_store, engine):
    def days(*numbers):
        return [(n, date.today() + timedelta(n)) for n in numbers]

    duckdb.create("t", {"id": INT32, "day": samples.DATE}, days(-2, 2, 4))
    (loads := Loads(duckdb, new_store(engine))).run()
    duckdb.sql("DELETE FROM t WHERE id < 0")
    duckdb.insert("t", days(3))
    loads.run(since="last", column="day")
    assert loads.ids() == [-2, 2, 3, 4]


@pytest.mark.parametrize("adopt", [False, True])
def test_a_query_is_not_bounded_below_a_stray_number(sqlite, duckdb, adopt):
    sqlite.create("t", {"id": INT64}, [(1,), (2,), (999_999,)], key=["id"])
    query = "SELECT * FROM t WHERE id >= {{ cursor.old }} AND id <= {{ cursor.new }}"
    (loads := Loads(sqlite, duckdb, cursor="id", key="id", query=query, adopt=adopt)).run()
    sqlite.insert("t", [(3,)])
    loads.run()
    assert loads.ids() == [1, 2, 3, 999_999]


@pytest.mark.parametrize(
    ("first", "late"),
    [(20251201080001, 20251201075959), (20250101, 20241231), (2**60, 2**60 - 2**22)],
    ids=["time", "date", "snowflake"],
)
def test_a_number_that_is_a_time_has_a_times_lookback(sqlite, duckdb, first, late):
    sqlite.create("t", {"id": INT32, "c": INT64}, [(1, first)], key=["id"])
    (loads := Loads(sqlite, duckdb, cursor="c")).run()
    sqlite.insert("t", [(2, late)])
    loads.run()
    assert loads.ids() == [1, 2]


@pytest.mark.parametrize("name", ["id", "change_seq"])
def test_a_large_number_is_no_future_time(sqlite, duckdb, name):
    values = range(15 * 10**8, 35 * 10**8, 10**6)
    sqlite.create("t", {name: INT64}, [(value,) for value in values], key=[name])
    (loads := Loads(sqlite, duckdb, cursor=name)).run()
    sqlite.insert("t", [(values[-1] + 1,)])
    assert loads.run().rows == 2
