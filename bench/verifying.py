"""Verifying a copy of the large table: when it is equal, and when ten rows differ."""

from collections.abc import Iterator
from contextlib import ExitStack

import tablehaul
from bench import environments
from bench.timing import Timing, measure
from tablehaul.testing.proxy import Proxy
from tests.stores import PostgresStore

_DAMAGED_ROWS = 10


class VerifyBench:
    def __init__(self, stack: ExitStack, server: str, source: PostgresStore) -> None:
        self._source = source
        self._copy = stack.enter_context(PostgresStore.on(server))
        self._file = environments.FOLDER / "verify.yaml"
        self._file.write_text(
            f"destination: {self._copy.url}\n"
            f"sources: {{s: {{url: '{source.url}', tables: [lineitem]}}}}\n"
        )
        stack.callback(self._file.unlink)
        self._program = environments.tablehaul()
        measure([self._program, "run", self._file])
        self._copy.sql("VACUUM ANALYZE lineitem", "CHECKPOINT")

    def run(self, rounds: int) -> Iterator[tuple[str, Timing]]:
        """tablehaul's exit status says that it found the tables equal."""
        names = self._source.sql(
            "SELECT column_name FROM information_schema.columns "
            "WHERE table_name = 'lineitem' AND column_name <> 'id'"
        )
        columns = [part for (name,) in names for part in ("-c", name)]
        peer = [environments.program("reladiff", "reladiff"), "--threads", 2, "-k", "id", *columns]
        commands = {
            "tablehaul": [self._program, "verify", self._file],
            "tablehaul (streamed)": [self._program, "verify", self._file, "--method", "stream"],
            "reladiff": [*peer, self._source.url, "lineitem", self._copy.url, "lineitem"],
        }
        for _ in range(rounds):
            for name, command in commands.items():
                yield name, measure(command)

    def shares_transferred(self) -> tuple[float, float]:
        """Of the table's bytes, from both servers: with equal tables, and after the damage."""
        equal = self._share_transferred(changed=0)
        self._copy.sql(
            "UPDATE lineitem SET l_tax = l_tax + 1 "
            f"WHERE id IN (SELECT 1 + n * 290000 FROM generate_series(1, {_DAMAGED_ROWS}) AS n)"
        )
        return equal, self._share_transferred(changed=_DAMAGED_ROWS)

    def _share_transferred(self, changed: int) -> float:
        with Proxy(self._source.url) as one, Proxy(self._copy.url) as other:
            sources = {"s": {"url": one.url, "tables": ["lineitem"]}}
            [table] = tablehaul.verify({"destination": other.url, "sources": sources}).tables
        if table.verification is None or table.verification.changed != changed:
            raise SystemExit(f"verify should have found {changed} changed rows: {table}")
        [(size,)] = self._source.sql("SELECT pg_relation_size('lineitem')")
        return (one.received + other.received) / int(size)
