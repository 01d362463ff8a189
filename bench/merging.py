"""Incremental runs: 30,000 changed rows of the large table, and then none."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from bench import data, environments
from bench.cases import PEERS
from bench.timing import Timing, measure
from tests.stores import PostgresStore


class MergeBench:
    def __init__(self, stack: ExitStack, server: str, output: str) -> None:
        self._folder = Path(
            stack.enter_context(tempfile.TemporaryDirectory(dir=environments.FOLDER))
        )
        self._source = stack.enter_context(PostgresStore.on(server))
        data.load_postgres(self._source)
        self._source.sql(
            "CREATE INDEX ON lineitem (updated_at)",
            "CREATE TABLE one_row (LIKE lineitem INCLUDING INDEXES)",
            "INSERT INTO one_row SELECT * FROM lineitem WHERE id = 1",
        )
        peers = ["dlt", *["DuckDB extension"] * (output == "DuckDB")]
        self._places: dict[str, str] = {
            tool: str(self._folder / f"{tool}.duckdb")
            if output == "DuckDB"
            else stack.enter_context(PostgresStore.on(server)).url
            for tool in ("tablehaul", *peers)
        }

    def _command(self, tool: str, table: str = "lineitem") -> list[object]:
        ends = [self._source.url, self._places[tool]]
        if tool == "dlt":
            return [
                environments.program("dlt"),
                PEERS / "dlt_merge.py",
                *ends,
                self._folder / "dlt",
            ]
        if tool == "DuckDB extension":
            return [environments.program("duckdb"), PEERS / "duckdb_merge.py", *ends]
        return [environments.tablehaul(), "copy", *ends, "-t", table, "--cursor", "updated_at"]

    def _fingerprint(self, tool: str, table: str) -> data.Fingerprint:
        place = self._places[tool]
        if place.endswith(".duckdb"):
            return data.fingerprint_duckdb(place, table)
        return data.fingerprint_postgres(PostgresStore(place), table)

    def run(self, rounds: int) -> Iterator[tuple[str, Timing, bool]]:
        for tool, place in self._places.items():
            measure(self._command(tool))
            if not place.endswith(".duckdb"):
                PostgresStore(place).sql("VACUUM ANALYZE")
        measure(self._command("tablehaul", "one_row"))
        one_row = data.fingerprint_postgres(self._source, "one_row")
        turns = [(tool, "") for tool in self._places]
        for number in range(rounds):
            # Every hundredth row, so that the changes touch all parts of the table.
            self._source.sql(
                "UPDATE lineitem SET l_quantity = l_quantity + 1, l_comment = reverse(l_comment), "
                "updated_at = clock_timestamp() "
                f"WHERE id % 100 = {number}",
                "VACUUM ANALYZE lineitem",
            )
            expected = data.fingerprint_postgres(self._source, "lineitem")
            for tool, variant in (*turns, ("tablehaul", " (nothing new)")):
                self._source.sql("CHECKPOINT")
                timing = measure(self._command(tool))
                yield tool + variant, timing, self._fingerprint(tool, "lineitem") == expected
            timing = measure(self._command("tablehaul", "one_row"))
            equal = self._fingerprint("tablehaul", "one_row") == one_row
            yield "tablehaul (nothing new, one-row table)", timing, equal

    def largest_state(self) -> int:
        place, sql = (
            self._places["tablehaul"],
            "SELECT max(length(state)) FROM _tablehaul_state_history",
        )
        if place.endswith(".duckdb"):
            with data.connect_duckdb(place) as connection:
                return int(connection.execute(sql).fetchall()[0][0])
        return int(PostgresStore(place).sql(sql)[0][0])
