"""A random history of writes, open transactions, new columns, runs and stops, of one table."""

import threading
from collections import Counter
from contextlib import ExitStack
from datetime import datetime, timedelta

from tablehaul.engine.events import Inline
from tablehaul.testing.samples import INT32, INT64, TEXT, TIMESTAMP, canonical_rows
from tablehaul.testing.stores import staging_left
from tests.stores import in_transaction


class History:
    def __init__(self, random, loads, has_transactions):
        self.random, self.loads, self.source = random, loads, loads.source
        self.has_transactions = has_transactions
        self.updates = loads.settings["mode"] != "append"
        self.is_time = random.random() < 0.5
        self.columns = {"id": INT64, "c": TIMESTAMP if self.is_time else INT64, "v": TEXT}
        has_key = self.updates or random.random() < 0.5
        self.source.create("t", self.columns, [], key=["id"] * has_key)
        self.has_key = has_key
        if has_key and random.random() < 0.5:
            loads.settings["split"] = {"column": "id", "partitions": 4}
        self.clock = self.last_id = 0
        self.free_ids = []  # committed, and in no open transaction
        self.open = []
        self.stack = ExitStack()

    def stamp(self):
        """Often a tie, sometimes NULL, and in steps that no default lookback would cover."""
        self.clock += self.random.random() < 0.6
        if self.random.random() < 0.08:
            return "NULL"
        return (
            f"'{datetime(2001, 1, 1) + timedelta(self.clock)}'"
            if self.is_time
            else self.clock * 10**4
        )

    def write(self):
        """A statement, and the id of the row that it locks."""
        text = self.random.choice(["a", "A", "a ", ""])
        if self.updates and self.free_ids and self.random.random() < 0.5:
            number = self.free_ids.pop(self.random.randrange(len(self.free_ids)))
            return f"UPDATE t SET c = {self.stamp()}, v = '{text}' WHERE id = {number}", number
        self.last_id += self.has_key or self.random.random() < 0.3
        return (
            f"INSERT INTO t (id, c, v) VALUES ({self.last_id}, {self.stamp()}, '{text}')",
            self.last_id,
        )

    def autocommit(self):
        statement, number = self.write()
        self.source.sql(statement)
        self.free_ids.append(number)

    def write_in_transaction(self):
        if not self.has_transactions:
            return
        if not self.open or (len(self.open) < 3 and self.random.random() < 0.5):
            self.open.append((self.stack.enter_context(in_transaction(self.source)), []))
        cursor, locked = self.random.choice(self.open)
        statement, number = self.write()
        cursor.execute(statement)
        locked.append(number)

    def end_transaction(self):
        if self.open:
            cursor, locked = self.open.pop(self.random.randrange(len(self.open)))
            commits = self.random.random() < 0.85
            cursor.execute("COMMIT" if commits else "ROLLBACK")
            self.free_ids += locked * commits

    def add_column(self):
        while self.open:
            self.end_transaction()
        name = f"n{len(self.columns)}"
        self.source.sql(f"ALTER TABLE t ADD COLUMN {name} integer DEFAULT {len(self.columns)}")
        self.columns[name] = INT32

    def run(self):
        self.loads.run()

    def stopped_run(self):
        cancel, left = threading.Event(), iter(range(self.random.randint(1, 6)))
        self.loads.attempt(
            cancel=cancel, listeners=[Inline(lambda _: next(left, None) is None and cancel.set())]
        )

    def weights(self):
        return {
            self.autocommit: 30,
            self.write_in_transaction: 20,
            self.end_transaction: 7,
            self.add_column: 1,
            self.run: 12,
            self.stopped_run: 4,
        }

    def play(self, steps):
        """After a last quiet run, the destination has to equal the source."""
        weights = self.weights()
        with self.stack:
            for action in self.random.choices(list(weights), list(weights.values()), k=steps):
                action()
            while self.open:
                self.end_transaction()
        self.run()
        types = list(self.columns.values())
        found, expected = (
            Counter(canonical_rows(store.read("t")[1], types))
            for store in (self.loads.destination, self.source)
        )
        assert found == expected and expected
        assert not (left := staging_left(self.loads.destination)), left
