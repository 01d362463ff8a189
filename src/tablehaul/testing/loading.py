"""A destination publishes whole or not at all, once, and leaves other people's data alone."""

import subprocess
import threading
import time
from collections.abc import Callable
from contextlib import closing
from decimal import Decimal
from functools import partial
from typing import ClassVar

import pyarrow as pa
import pytest

import tablehaul
from tablehaul.config.urls import Url
from tablehaul.connectors.messages import Commit, Load, Staging
from tablehaul.connectors.protocols import Context
from tablehaul.connectors.registry import destination_class
from tablehaul.connectors.state import State, StateKey
from tablehaul.engine.events import Event, Inline, Publishing, RowsRead
from tablehaul.schema.fitting import Wanted, fit_columns
from tablehaul.schema.names import TableName
from tablehaul.schema.tables import Column
from tablehaul.schema.types import ValueType
from tablehaul.testing.process import COMMAND, peak_megabytes
from tablehaul.testing.samples import INT32, INT64, TEXT, Type
from tablehaul.testing.stores import DuckdbStore, Store, assert_holds, copy, staging_left

_COLUMNS = {"id": INT32, "v": TEXT}
_ROWS = [(1, "one"), (2, "two")]


def _on(kind: type, action: Callable[[], object]) -> list[Callable[[Event], None]]:
    def listener(event: Event) -> None:
        if isinstance(event, kind):
            action()

    return [Inline(listener)]


class LoadingTests:
    """For a destination. `source` is a `DuckdbStore`."""

    kills: ClassVar[int] = 4
    rows_when_killed: ClassVar[int] = 30_000
    row_bytes: ClassVar[int] = 1000  # of the rows that make up a gigabyte

    def test_replace_follows_the_source(self, source: DuckdbStore, destination: Store) -> None:
        source.create("t", _COLUMNS, _ROWS)
        copy(source, destination)
        source.sql("DELETE FROM t WHERE id = 1", "INSERT INTO t VALUES (3, 'three')")
        copy(source, destination)
        assert destination.rows("t") == [(2, "two"), (3, "three")]
        source.sql("DELETE FROM t")
        copy(source, destination)
        assert destination.read("t") == (["id", "v"], [])
        assert staging_left(destination) == []

    def test_append_adds_each_runs_rows(self, source: DuckdbStore, destination: Store) -> None:
        source.create("t", _COLUMNS, _ROWS)
        for where in ("id = 1", "id = 9", "id >= 1"):
            copy(source, destination, mode="append", where=where)
        assert destination.rows("t") == [(1, "one"), *_ROWS]

    def test_an_append_by_a_cursor_adds_each_row_once(
        self, source: DuckdbStore, destination: Store
    ) -> None:
        source.create("t", _COLUMNS, _ROWS)
        for more in ([], [(2, "two"), (3, None)], []):
            source.insert("t", more)
            copy(source, destination, mode="append", cursor="id")
        assert destination.rows("t") == [*_ROWS, (2, "two"), (3, None)]

    def test_a_merge_follows_the_source_or_is_refused(
        self, source: DuckdbStore, destination: Store
    ) -> None:
        source.create("t", _COLUMNS, [*_ROWS, (None, "no key")])
        settings = {"mode": "merge", "key": "id", "deletes": "hard"}
        merge = partial(copy, source, destination, settings=settings)
        if "merge" not in destination_class(Url.of(destination.url).resolve()).modes:
            with pytest.raises(tablehaul.TablehaulError, match="cannot merge"):
                merge()
            return
        merge()
        source.sql("DELETE FROM t WHERE id = 1", "UPDATE t SET v = NULL WHERE id = 2")
        source.insert("t", [(3, "three")])
        [table] = merge().tables
        assert (table.inserted, table.updated, table.deleted) == (1, 1, 1)
        assert destination.rows("t") == [(2, None), (3, "three"), (None, "no key")]
        assert staging_left(destination) == []

    @pytest.mark.parametrize("mode", ["replace", "append"])
    def test_columns_are_added_and_widened(
        self, source: DuckdbStore, destination: Store, mode: str
    ) -> None:
        columns = {"id": INT32, "price": Type("decimal", 6, 2)}
        old, new = (1, Decimal("9999.99")), (2**40, Decimal("0.0625"), "new")
        source.create("t", columns, [old])
        copy(source, destination, mode=mode)
        source.sql("DROP TABLE t")
        columns = {"id": INT64, "price": Type("decimal", 8, 4), "v": TEXT}
        source.create("t", columns, [new])
        copy(source, destination, mode=mode)
        assert_holds(destination, "t", columns, [(*old, None), new] if mode == "append" else [new])

    def test_a_type_that_cannot_be_widened(self, source: DuckdbStore, destination: Store) -> None:
        source.create("t", {"v": INT32}, [(1,)])
        copy(source, destination, mode="append")
        source.sql("ALTER TABLE t ALTER v TYPE DATE USING DATE '2024-01-01'")
        with pytest.raises(tablehaul.DataError, match="column 'v'"):
            copy(source, destination, mode="append")
        assert destination.rows("t") == [(1,)]

    def test_a_failed_refresh_keeps_the_old_rows(
        self, source: DuckdbStore, destination: Store
    ) -> None:
        source.fill("t", 10, "old")
        copy(source, destination)
        source.sql("INSERT INTO t SELECT range, 0, 'new' FROM range(11, 500000)")
        with pytest.raises(tablehaul.ConnectorError, match="halfway"):
            copy(source, destination, where="id < 400000 OR error('halfway') IS NULL")
        assert [row[2] for row in destination.rows("t")] == ["old"] * 10
        assert staging_left(destination) == []

    @pytest.mark.parametrize("moment", [RowsRead, Publishing])
    def test_cancelling_changes_nothing(
        self, source: DuckdbStore, destination: Store, moment: type
    ) -> None:
        source.fill("t", 10, "old")
        copy(source, destination)
        source.sql("INSERT INTO t SELECT range, 0, 'new' FROM range(11, 50000)")
        cancel = threading.Event()
        result = tablehaul.copy(
            source.url, destination.url, cancel=cancel, listeners=_on(moment, cancel.set)
        )
        assert result.cancelled and not result.ok
        assert len(destination.rows("t")) == 10
        assert staging_left(destination) == []

    def test_a_kill_at_any_point(self, source: DuckdbStore, destination: Store) -> None:
        source.fill("t", self.rows_when_killed, "x" * 50)
        command = [*COMMAND, "copy", source.url, destination.url]
        started = time.monotonic()
        subprocess.run(command, check=True, capture_output=True)
        seconds = time.monotonic() - started
        for step in range(1, self.kills + 1):
            source.sql(f"UPDATE t SET amount = {step}")
            with subprocess.Popen(
                command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
            ) as run:
                time.sleep(seconds * (0.4 + step * 0.64 / self.kills))
                run.kill()
            if destination.is_whole_after_a_kill:
                amounts = [row[1] for row in destination.rows("t")]
                assert amounts in ([n] * self.rows_when_killed for n in (step - 1, step))
            copy(source, destination)
            assert destination.rows("t") == [
                (at + 1, step, "x" * 50) for at in range(self.rows_when_killed)
            ]
        assert staging_left(destination) == []

    def test_of_two_overlapping_appends_one_lands(
        self, source: DuckdbStore, destination: Store
    ) -> None:
        source.create("t", _COLUMNS, _ROWS)
        results: list[tablehaul.Result] = []

        def append(listeners: list[Callable[[Event], None]]) -> None:
            results.append(
                tablehaul.copy(source.url, destination.url, mode="append", listeners=listeners)
            )

        second = threading.Thread(target=append, args=([],))

        def let_it_overtake() -> None:
            second.start()
            second.join(1)

        append(_on(Publishing, let_it_overtake))
        second.join()
        [loser] = [table for result in results for table in result.tables if table.status != "ok"]
        assert isinstance(loser.exception, tablehaul.ConflictError)
        assert destination.rows("t") == _ROWS
        assert staging_left(destination) == []

    def test_another_sources_rows_need_an_explicit_replace(
        self, source: DuckdbStore, destination: Store
    ) -> None:
        other = DuckdbStore(source.path.with_name("other.duckdb"))
        other.create("t", _COLUMNS, [(9, "theirs")])
        source.create("t", _COLUMNS, _ROWS)
        copy(other, destination)
        with pytest.raises(tablehaul.DataError, match="mode: replace"):
            copy(source, destination)
        assert destination.rows("t") == [(9, "theirs")]
        copy(source, destination, mode="replace")
        copy(source, destination)
        assert destination.rows("t") == _ROWS

    def test_a_gigabyte_in_flat_memory(self, source: DuckdbStore, destination: Store) -> None:
        source.sql(
            f"CREATE TABLE t AS SELECT range AS id, repeat('ab', {self.row_bytes // 2}) || range "
            f"AS v "
            f"FROM range({10**9 // self.row_bytes})"
        )
        assert peak_megabytes("copy", source.url, destination.url, "--workers", 2) < 900

    def test_a_chunk_written_twice_counts_once(self, destination: Store) -> None:
        address = Url.of(destination.url).resolve()
        with closing(destination_class(address)(address, Context(print))) as connector:
            connector.identity()
            key = StateKey("s", "t", connector.locate(TableName("t")))
            column = Column("id", ValueType(pa.int64()))
            wanted = [Wanted(column, "id", column.type)]
            columns = fit_columns(wanted, connector.types, None, ours=True, emptied=False)
            load = Load(key, "append", tuple(columns), None)
            first, second = connector.prepare(load), connector.prepare(load)
            batch = pa.record_batch({"id": pa.array([0, 1, 2, 3], pa.int64())}).slice(1, 2)

            def commit(staging: Staging, version: str) -> Commit:
                receipts = [connector.write(staging, 0, iter([batch])) for _ in range(2)]
                assert receipts[0].rows == receipts[1].rows == 2
                state = State(key, version, "2024-01-01T00:00:00+00:00", "", 2, True, "", "")
                return Commit(staging, (receipts[1],), None, state)

            winner, loser = commit(first, "first"), commit(second, "second")
            connector.publish(winner)
            with pytest.raises(tablehaul.TablehaulError):
                connector.publish(loser)
            connector.discard(second)
            with pytest.raises(tablehaul.ConflictError):
                connector.save_state(loser.state, "outdated")
            assert connector.inspect(key.target).version_of(key) == "first"
        assert destination.rows("t") == [(1,), (2,)]
