"""A source gives every row once, from one moment, or the table fails."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import datetime
from random import Random
from typing import ClassVar

import pytest

import tablehaul
from tablehaul.testing.process import peak_megabytes, run_command
from tablehaul.testing.proxy import Proxy, cut_after
from tablehaul.testing.samples import INT32, INT64, TEXT, TIMESTAMP, Type
from tablehaul.testing.stores import DuckdbStore, SqlStore, assert_holds, copy

# Enough to be split without being asked.
_ROWS, _FILLER = 60_000, "x" * 700


def _pipeline(url: str, destination: SqlStore, **settings: int) -> tablehaul.Pipeline:
    source = {"url": url, "tables": ["t"], "connections": settings.pop("connections", 4)}
    return tablehaul.build_pipeline(
        {"destination": destination.url, "sources": {"s": source}, "workers": 3, **settings}
    )


def _keys(store: SqlStore) -> tuple[int, ...]:
    return store.sql("SELECT count(*), count(DISTINCT id), sum(amount) FROM t")[0]


@contextmanager
def _meanwhile(write: Callable[[threading.Event], None]) -> Iterator[None]:
    """Runs a writer until the event is set, and fails if it does."""
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write, stop := threading.Event())
        try:
            yield
        finally:
            stop.set()
        writing.result()


class ReadingTests:
    """For a source. `destination` is a `DuckdbStore`."""

    megabytes: ClassVar[int] = 2200  # of text in one column; past what 32 bits can address

    def test_a_view_and_a_table_with_no_key(
        self, source: SqlStore, destination: DuckdbStore
    ) -> None:
        rows = [(1, "same"), (1, "same"), (None, None)]
        source.create("t", {"id": INT32, "v": TEXT}, rows)
        source.sql("CREATE VIEW some_rows AS SELECT v, id FROM t WHERE id = 1")
        copy(source, destination, tables=["t", "some_rows"])
        assert destination.rows("t") == rows
        assert destination.rows("some_rows") == [("same", 1)] * 2

    def test_where_may_hold_any_sql(self, source: SqlStore, destination: DuckdbStore) -> None:
        source.fill("t", _ROWS, _FILLER)
        where = "id = 1 OR (filler LIKE 'x%' AND id % 1000 = 0 AND '?' <> '%s') -- why"
        copy(source, destination, where=where, workers=3)
        assert [row[0] for row in destination.rows("t")] == [1, *range(1000, _ROWS + 1, 1000)]

    def test_a_key_with_huge_gaps(self, source: SqlStore, destination: DuckdbStore) -> None:
        source.fill("t", _ROWS, _FILLER)
        source.insert("t", [(-(2**63), 1, ""), (2**63 - 1, 2, ""), (10**15, 4, "")])
        source.sql("DELETE FROM t WHERE id BETWEEN 101 AND 20100")
        tablehaul.run(_pipeline(source.url, destination)).raise_for_failure()
        assert _keys(destination) == (_ROWS - 20_000 + 3, _ROWS - 20_000 + 3, 7)

    def test_a_key_of_text(self, source: SqlStore, destination: DuckdbStore) -> None:
        source.fill("numbers", _ROWS, _FILLER)
        columns = {"id": Type("varchar", 40), "amount": INT64, "filler": TEXT}
        source.create("t", columns, [("", 1, ""), ("It's \\", 1, ""), ("é", 1, "")], key=["id"])
        source.sql("INSERT INTO t SELECT id, amount, filler FROM numbers", *source.analyze("t"))
        tablehaul.run(_pipeline(source.url, destination)).raise_for_failure()
        assert _keys(destination) == (_ROWS + 3, _ROWS + 3, 3)

    @pytest.mark.parametrize("type", [INT64, TIMESTAMP], ids=["number", "time"])
    def test_a_cursor_misses_no_tie_and_no_null(
        self, source: SqlStore, destination: DuckdbStore, type: Type
    ) -> None:
        low, high = (1, 5000) if type == INT64 else (datetime(2024, 1, 1), datetime(2024, 6, 1))
        columns = {"id": INT32, "changed": type, "v": TEXT}
        rows = [(1, low, "a"), (2, high, "a"), (3, high, "a"), (4, None, "a")]
        source.create("t", columns, rows[:2], key=["id"])
        inserted = [copy(source, destination, cursor="changed").tables[0].inserted]
        for more in (rows[2:], []):
            source.insert("t", more)
            inserted += [copy(source, destination, cursor="changed").tables[0].inserted]
        assert inserted == [2, 2, 0]
        source.sql("DELETE FROM t WHERE id = 1")
        source.insert("t", [updated := (1, high, "b")])
        copy(source, destination, cursor="changed", verify=True)
        assert_holds(destination, "t", columns, [updated, *rows[1:]])

    def test_one_row_of_20_mb(self, source: SqlStore, destination: DuckdbStore) -> None:
        rows = [(1, "before"), (2, "0123456789" * 2_000_000), (3, "after")]
        source.create("t", {"id": INT32, "v": TEXT}, rows)
        copy(source, destination)
        assert destination.rows("t") == rows

    def test_rows_of_a_megabyte_in_flat_memory(
        self, source: SqlStore, destination: DuckdbStore
    ) -> None:
        source.fill("t", self.megabytes, "abcdefghij" * 100_000)
        lake = destination.path.with_name("lake")
        assert peak_megabytes("copy", source.url, lake, "--workers", 1) < 500 + 4 * source.rows_held
        files = f"'{lake}/t/*.parquet'"
        assert destination.sql(f"SELECT count(*), sum(strlen(filler)) FROM {files}") == [
            (self.megabytes, self.megabytes * 10**6)
        ]


class ServerReadingTests:
    """For a source that is reached over TCP, with a password, while others write to it."""

    def test_a_cut_connection_is_retried(self, source: SqlStore, destination: DuckdbStore) -> None:
        source.fill("t", _ROWS, _FILLER)
        with Proxy(source.url, cut_after(3_000_000, times=1)) as proxy:
            tablehaul.run(_pipeline(proxy.url, destination)).raise_for_failure()
        assert proxy.cuts == 1
        assert _keys(destination) == (_ROWS, _ROWS, 0)

    def test_a_cut_never_leaves_a_short_table(
        self, source: SqlStore, destination: DuckdbStore
    ) -> None:
        source.fill("t", _ROWS, _FILLER)
        tablehaul.run(_pipeline(source.url, destination)).raise_for_failure()
        source.sql("UPDATE t SET amount = 1 WHERE id < 100")
        with Proxy(source.url, cut_after(3_000_000, times=99)) as proxy:
            [table] = tablehaul.run(_pipeline(proxy.url, destination, retries=1)).tables
        assert isinstance(table.exception, tablehaul.TransientError)
        assert _keys(destination) == (_ROWS, _ROWS, 0)

    def test_a_split_read_sees_one_moment(self, source: SqlStore, destination: DuckdbStore) -> None:
        source.fill("t", _ROWS, _FILLER)
        pipeline = _pipeline(source.url, destination)
        [planned] = tablehaul.plan(pipeline).tables
        assert planned.plan is not None and planned.plan.readers == 3

        def move_amounts(stop: threading.Event) -> None:
            random = Random(1)
            with closing(source.connect()) as connection:
                cursor = connection.cursor()
                while not stop.is_set():
                    payer, payee = random.sample(range(1, _ROWS), 2)
                    cursor.execute("BEGIN")
                    cursor.execute(f"UPDATE t SET amount = amount - 5 WHERE id = {payer}")
                    cursor.execute(f"UPDATE t SET amount = amount + 5 WHERE id = {payee}")
                    cursor.execute("COMMIT")

        with _meanwhile(move_amounts):
            for _ in range(5):
                tablehaul.run(pipeline).raise_for_failure()
                assert _keys(destination) == (_ROWS, _ROWS, 0)
        assert destination.sql("SELECT count(*) > 0 FROM t WHERE amount <> 0") == [(True,)]

    def test_an_open_transaction_blocks_nothing(
        self, source: SqlStore, destination: DuckdbStore
    ) -> None:
        source.fill("t", _ROWS, _FILLER)
        with closing(source.connect()) as connection:
            cursor = connection.cursor()
            cursor.execute("BEGIN")
            cursor.execute("UPDATE t SET amount = 1 WHERE id IN (1, 50000)")
            tablehaul.run(_pipeline(source.url, destination, retries=0)).raise_for_failure()
        assert _keys(destination) == (_ROWS, _ROWS, 0)

    def test_a_rewrite_as_the_read_starts(self, source: SqlStore, destination: DuckdbStore) -> None:
        source.fill("t", _ROWS, _FILLER)

        def rewrite(stop: threading.Event) -> None:
            while not stop.wait(0.02):
                source.sql(*source.rewrite("t"))

        with _meanwhile(rewrite):
            for _ in range(3):
                tablehaul.run(_pipeline(source.url, destination, retries=8)).raise_for_failure()
                assert _keys(destination) == (_ROWS, _ROWS, 0)

    def test_connections_stay_within_the_cap(
        self, source: SqlStore, destination: DuckdbStore
    ) -> None:
        for name in ("t", "u"):
            source.fill(name, _ROWS, _FILLER)
        for name in "abcdef":
            source.fill(name, 10, "")
        with Proxy(source.url) as proxy:
            settings = {"url": proxy.url, "tables": ["*"], "connections": 3}
            pipeline = {"destination": destination.url, "sources": {"s": settings}, "workers": 8}
            result = tablehaul.run(tablehaul.build_pipeline(pipeline)).raise_for_failure()
        assert result.rows == 2 * _ROWS + 60
        assert proxy.most_open == 3

    def test_passwords(self, source: SqlStore, destination: DuckdbStore) -> None:
        source.create("t", {"id": INT32}, [(1,)])
        password = "s3cr@t/%41:é#?x"
        url = source.reader_url(password)
        for given, status in ((password, 0), (password + "wrong", 1)):
            for text in (url.format(password=given), url.format(password="${SECRET}")):
                done = run_command(
                    "copy", text, destination.url, "--debug", "--json", env={"SECRET": given}
                )
                assert done.status == status, done.err
                assert "s3cr" not in done.out + done.err
        assert "password" in done.err
        assert destination.rows("t") == [(1,)]
        assert b"s3cr" not in destination.path.read_bytes()
