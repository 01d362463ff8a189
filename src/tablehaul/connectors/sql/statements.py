"""The SQL that stages and publishes a load. Pure: `plan` prints what a run executes."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import ClassVar

import pyarrow as pa

from tablehaul.connectors.messages import (
    FILE_COLUMN,
    ORDER_COLUMN,
    TAG_COLUMN,
    TAG_TYPE,
    Load,
    Window,
)
from tablehaul.connectors.sql import witnesses
from tablehaul.connectors.sql.dialect import Dialect
from tablehaul.connectors.sql.matching import Matching
from tablehaul.connectors.sql.steps import Step
from tablehaul.schema.fitting import ColumnPlan
from tablehaul.schema.names import OWN_PREFIX, TableName, digest
from tablehaul.schema.tables import Column
from tablehaul.schema.types import ValueType

_LABELS_AT_ONCE = 2000
_MAY_DOUBLE = (
    "the table has rows that differ from new ones only in text, which the earlier tool may have "
    "changed, so they could be doubled. Delete its rows from the last position up, or refresh it "
    "whole."
)


def of_displaced_files(dialect: Dialect, load: Load) -> Iterator[str]:
    """Conditions, of which each of their rows meets one."""
    for start in range(0, len(load.displaced), _LABELS_AT_ONCE):
        labels = ", ".join(map(dialect.literal, load.displaced[start : start + _LABELS_AT_ONCE]))
        yield f"{dialect.quote(FILE_COLUMN)} IN ({labels})"


class Statements:
    insert_into: ClassVar[str] = "INSERT INTO"
    insert_options: ClassVar[str] = ""
    all_rows: ClassVar[str] = ""  # for an engine that wants a WHERE
    # Where DDL is transactional, a first load renames its staging table into place.
    can_rename: ClassVar[bool] = True
    skips_updates: ClassVar[bool] = False  # if a trigger says so
    matching: ClassVar[type[Matching]] = Matching

    def __init__(self, dialect: Dialect, load: Load, staging: str, table_options: str = "") -> None:
        self.dialect = dialect
        self.load = load
        self.table_options = table_options
        self.quote = dialect.quote
        self.staging_name = staging
        self.target = dialect.table(load.target)
        self.scanned = dialect.scanned(load.target)
        self.staging = dialect.table(load.target.beside(staging))
        self.tag_column = Column(TAG_COLUMN, dialect.fit(TAG_TYPE))
        self._tag = self.quote(TAG_COLUMN)

    def staged_type(self, column: ColumnPlan) -> str:
        return str(column.target.type)

    def staged_value(self, column: ColumnPlan) -> str:
        """From the staging table as `s`, in the type of the target's column."""
        value = f"s.{self.quote(column.target.name)}"
        same = self.staged_type(column) == str(column.target.type)
        return value if same else f"CAST({value} AS {column.target.type})"

    @property
    def renames(self) -> bool:
        return self.can_rename and self.load.is_new and self.is_like_its_target

    @property
    def is_like_its_target(self) -> bool:
        load = self.load
        differs = load.tag or load.repeats == "last" or load.hooks.before or load.layout.has_own_sql
        return not differs and all(self.staged_type(c) == str(c.target.type) for c in load.columns)

    def create_staging(self) -> str:
        return self._create_staging(", ".join(self.staged_definitions()))

    def staged_definitions(self) -> list[str]:
        columns = [self.column_definition(c.target, self.staged_type(c)) for c in self.load.columns]
        if self.load.repeats == "last":
            columns.append(f"{self.quote(ORDER_COLUMN)} {self.dialect.fit(ValueType(pa.int64()))}")
        return columns

    def _create_staging(self, columns: str) -> str:
        return f"CREATE TABLE {self.staging} ({columns}){self.table_options}"

    def create_target(self) -> str:
        columns = [c.target for c in self.load.columns] + [self.tag_column] * bool(self.load.tag)
        layout = self.load.layout
        definitions = (
            f"{self.quote(c.name)} {c.type} {layout.definitions[c.name]}"
            if c.name in layout.definitions
            else self.column_definition(c, str(c.type))
            for c in columns
        )
        create = self._create_target(", ".join([*definitions, *filter(None, [layout.constraint])]))
        return f"{create} {layout.options}" if layout.options else create

    def _create_target(self, columns: str) -> str:
        return f"CREATE TABLE {self.target} ({columns}){self.table_options}"

    def column_definition(self, column: Column, type: str) -> str:
        return f"{self.quote(column.name)} {type}".rstrip()

    def publish(self, removals: Sequence[Step] = ()) -> list[Step]:
        load, matching = self.load, self.matching(self)
        steps = [*self.before_publishing(), *self.refuse_repeats()]
        steps += [*self._refuse_futures(matching), *self._refuse_undoing(matching)]
        if load.repeats == "last":
            steps.append(Step(matching.ranking.count_superseded(), "superseded"))
        before = [Step(sql, "hook") for sql in load.hooks.before]
        if load.is_new:
            steps += self.make_table(before, matching)
        else:
            steps += self.change_table([*before, *removals], matching)
        definitions = [*self.comments(), *(self.create_index() if load.index else ())]
        steps += [Step(sql, "define") for sql in definitions]
        steps += [Step(sql, "hook") for sql in load.hooks.after]
        return self.with_witnesses(steps, load.target)

    def with_witnesses(self, steps: list[Step], table: TableName) -> list[Step]:
        load = self.load
        if not (load.takes_witnesses and self.dialect.has_row_hash):
            return steps
        key = [load.column(name).target for name in load.watched_key]
        sql = witnesses.taking(self.dialect, table, key, [c.target for c in load.columns])
        uncounted = [step for step in steps if step.role != "moved"]
        if key and uncounted != steps and not load.hooks.after:
            return [*uncounted, Step(sql, "census")]
        return [*steps, Step(sql, "witness")]

    def refuse_repeats(self) -> list[Step]:
        load, files = self.load, _unformatted(self.load.unordered)
        may_tie = load.repeats == "last" and bool(files)
        if load.repeats != "refuse" and not may_tie:
            return []
        cure = (
            f"The names and times of {files} leave their order in doubt. Give them names with a "
            "date and time like 2025-01-31T1430, or set"
            if files
            else "Set a unique `key`, or"
        )
        tie, finer = (" and the same cursor", "finer ") if may_tie else ("", "")
        complaint = (
            f"several source rows have the key {_blanks_for(load.key)}{tie}. "
            f"{cure} a {finer}`cursor` that tells which is the latest."
        )
        matching = self.matching(self)
        queries = matching.tied() if may_tie else [matching.repeated_key()]
        return [Step(sql, "refuse", complaint=complaint) for sql in queries]

    def _refuse_futures(self, matching: Matching) -> list[Step]:
        load = self.load
        if not load.future or load.future.is_lowest or load.repeats != "last":
            return []
        shown = (*load.key, load.ranked_by[0])
        complaint = load.future.complaint.format(_blanks_for(shown))
        queries = matching.ranking.futures_in_the_way(shown, matching.matches())
        return [Step(sql, "refuse", complaint=complaint) for sql in queries]

    def _refuse_undoing(self, matching: Matching) -> list[Step]:
        load = self.load
        complaint = (
            f"{_unformatted(load.undoing)}: the row with {_blanks_for(load.key)} has other values, "
            "but the same cursor. Put that file back. To let it win, write out `changed_files: "
            "replace`."
        )
        queries = matching.changed_at_one_rank() if load.undoing and load.ranked_by else ()
        return [Step(sql, "refuse", complaint=complaint) for sql in queries]

    def removal(self, marked_at: str | None) -> list[Step]:
        return [Step(self.matching(self).remove(marked_at), "remove", empties=True)]

    def before_publishing(self) -> list[Step]:
        return []

    def make_table(self, before: list[Step], matching: Matching) -> list[Step]:
        steps = [Step(f"DROP TABLE {self.target}", "alter")] if self.load.existing else []
        if self.renames:
            rename = f"ALTER TABLE {self.staging} RENAME TO {self.quote(self.load.target.name)}"
            count = f"SELECT count(*) FROM {self.staging}"
            return [*steps, Step(count, "moved"), Step(rename, "define")]
        return [
            *steps,
            Step(self.create_target(), "define"),
            *before,
            self.insert(matching.staged()),
        ]

    def change_table(self, before: list[Step], matching: Matching) -> list[Step]:
        load = self.load
        steps = [*self.backup(), *self.changes()]
        if load.tag_of_untagged:
            tag = self.dialect.literal(load.tag_of_untagged)
            steps.append(
                Step(f"UPDATE {self.target} SET {self._tag} = {tag} WHERE {self._tag} IS NULL")
            )
        steps += before
        is_emptied = load.mode == "replace" and not (load.window or load.hooks.delete)
        if load.cleared and (load.retired or not is_emptied):
            nulls = ", ".join(f"{self.quote(name)} = NULL" for name in load.cleared)
            tags = ", ".join(map(self.dialect.literal, (load.tag, *(s.tag for s in load.retired))))
            where = f" WHERE {self._tag} IN ({tags})" if load.tag else self.all_rows
            steps.append(Step(f"UPDATE {self.scanned} SET {nulls}{where}"))
        if load.mode == "replace":
            # A row that the scope leaves behind would otherwise be there twice.
            steps += self.delete()
            if load.key and not is_emptied:
                steps.append(Step(matching.delete_staged_keys(), "evict"))
            return [*steps, self.insert(matching.staged())]
        if load.mode == "merge":
            lacking = self._still_lacking(matching.unmatched())
            return [*steps, *self._updates_due(matching), *self.merge(matching), *lacking]
        for overwrite in load.overwrites:
            for start in range(0, len(overwrite.labels), _LABELS_AT_ONCE):
                sql = matching.overwritten(
                    overwrite, overwrite.labels[start : start + _LABELS_AT_ONCE]
                )
                steps.append(Step(sql, "refuse", complaint=overwrite.complaint))
        for files in of_displaced_files(self.dialect, load):
            conditions = " AND ".join([files, *self.own_rows()])
            steps.append(Step(f"DELETE FROM {self.target} WHERE {conditions}", "displace"))
        if not load.key:
            return [*steps, self.insert(matching.staged())]
        if load.doubts_text:
            steps.append(Step(matching.alike_but_for_text(), "refuse", complaint=_MAY_DOUBLE))
        if twins := load.twins:
            queries = matching.other_rows_with_ids(twins)
            steps += [Step(sql, "refuse", complaint=twins.complaint) for sql in queries]
        steps += matching.fill_earlier_rows()
        new = matching.not_there_yet()
        counts = (
            f"(SELECT count(*) AS n FROM {self.staging}) a, (SELECT count(*) AS n FROM {new}) b"
        )
        return [
            *steps,
            Step(f"SELECT a.n - b.n FROM {counts}", "settled"),
            self.insert(new, cast=False),
            *self._still_lacking(new),
        ]

    @property
    def _may_meet_triggers(self) -> bool:
        return self.load.existing is not None and self.load.existing.may_have_triggers

    def _updates_due(self, matching: Matching) -> list[Step]:
        """The user's own assignments reach every row, so a trigger may well skip some."""
        is_checked = self._may_meet_triggers and self.skips_updates and not self.load.assignments
        return [Step(sql, "due") for sql in matching.count_changed() if is_checked]

    def _still_lacking(self, rows: str) -> list[Step]:
        """The next run would insert such a row again."""
        return [Step(f"SELECT count(*) FROM {rows}", "astray")] * self._may_meet_triggers

    def _swap_column(self, column: Column, values: str | None) -> list[str]:
        """Where a column cannot be altered, a new one takes these values, and then its name."""
        alter, name, new = f"ALTER TABLE {self.target}", self.quote(column.name), OWN_PREFIX
        return [
            f"{alter} ADD COLUMN {new} {column.type}",
            *[f"UPDATE {self.target} SET {new} = {values}"] * (values is not None),
            f"{alter} DROP COLUMN {name}",
            f"{alter} RENAME COLUMN {new} TO {name}",
        ]

    def backup(self) -> list[Step]:
        if self.load.backup is None:
            return []
        backup = self.dialect.table(self.load.backup)
        copy = f"CREATE TABLE {backup} AS SELECT * FROM {self.target}"
        return [Step(f"DROP TABLE IF EXISTS {backup}", "define"), Step(copy, "define")]

    def merge(self, matching: Matching) -> list[Step]:
        return [
            *(Step(sql, "settled") for sql in matching.count_matched()),
            *(Step(sql, "update") for sql in matching.update_changed()),
            self.insert(matching.unmatched()),
        ]

    def insert(self, source: str, *, cast: bool = True) -> Step:
        """`source` is all that follows FROM, and calls its rows `s`."""
        names = [self.quote(column.target.name) for column in self.load.columns]
        values = (
            list(map(self.staged_value, self.load.columns)) if cast else [f"s.{n}" for n in names]
        )
        if self.load.tag:
            names.append(self._tag)
            values.append(self.dialect.literal(self.load.tag))
        return Step(
            f"{self.insert_into} {self.target} ({', '.join(names)}){self.insert_options} "
            f"SELECT {', '.join(values)} FROM {source}",
            "insert",
        )

    def own_rows(self, prefix: str = "") -> list[str]:
        """In a shared table, the condition for this source's rows."""
        tag = self.load.tag
        return [f"{prefix}{self._tag} = {self.dialect.literal(tag)}"] if tag else []

    def delete(self) -> list[Step]:
        load = self.load
        if load.hooks.delete:
            return [Step(load.hooks.delete, "hook", empties=True)]
        conditions = self.own_rows()
        if load.window:
            conditions.append(self._in_window(load.window))
        where = f" WHERE {' AND '.join(conditions)}" if conditions else self.all_rows
        return [Step(f"DELETE FROM {self.scanned}{where}", "delete", empties=True)]

    def _in_window(self, window: Window) -> str:
        cursor = window.cursor
        expression = self.dialect.ordered(self.load.column(cursor.column).target, cursor.kind)
        return str(
            self.dialect.in_window(replace(window, cursor=replace(cursor, expression=expression)))
        )

    def changes(self) -> list[Step]:
        load = self.load
        assert load.existing is not None
        added = [column.target for column in load.columns if column.change == "add"]
        if load.tag and all(column.name != TAG_COLUMN for column in load.existing.columns):
            added.append(self.tag_column)
        altered = [column for column in load.columns if column.change in ("widen", "retype")]
        return [
            *(Step(sql, "alter") for column in load.relaxed for sql in self.allow_null(column)),
            *(Step(sql, "alter") for column in altered for sql in self.change_type(column)),
            *(Step(self.add_column(column), "define") for column in added),
        ]

    def add_column(self, column: Column) -> str:
        definition = self.column_definition(column, str(column.type))
        return f"ALTER TABLE {self.target} ADD COLUMN {definition}"

    def allow_null(self, column: Column) -> list[str]:
        return [f"ALTER TABLE {self.target} ALTER COLUMN {self.quote(column.name)} DROP NOT NULL"]

    def change_type(self, column: ColumnPlan) -> list[str]:
        name, type = self.quote(column.target.name), column.target.type
        values = "NULL" if column.change == "retype" else name
        alter = f"ALTER TABLE {self.target} ALTER COLUMN {name}"
        return [f"{alter} TYPE {type} USING CAST({values} AS {type})"]

    @property
    def index_name(self) -> str:
        return self.quote(f"{OWN_PREFIX}_key_{digest(self.staging)}")

    def create_index(self) -> list[str]:
        return [
            f"CREATE INDEX {self.index_name} ON {self.target} ({self.indexed(self.load.index)})"
        ]

    def indexed(self, columns: tuple[str, ...]) -> str:
        return self.dialect.quote_all(columns)

    def comments(self) -> list[str]:
        return [
            (
                f"COMMENT ON COLUMN {self.target}.{self.quote(column)}"
                if column
                else f"COMMENT ON TABLE {self.target}"
            )
            + f" IS {self.comment_literal(comment)}"
            for column, comment in self.load.comments.items()
        ]

    def comment_literal(self, comment: str | None) -> str:
        return self.dialect.literal(comment)


def _blanks_for(names: Sequence[str]) -> str:
    return ", ".join(f"{_unformatted(name)}={{}}" for name in names)


def _unformatted(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
