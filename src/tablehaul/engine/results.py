"""What `run`, `plan` and `check` give back."""

from dataclasses import asdict, field
from typing import TYPE_CHECKING, Any, Literal

from tablehaul.frozen import frozen

if TYPE_CHECKING:
    import pyarrow as pa

Status = Literal["ok", "differs", "failed", "cancelled"]


@frozen
class ColumnMapping:
    source: str
    source_type: str
    destination: str
    destination_type: str
    change: str


@frozen
class TablePlan:
    exists: bool
    key: tuple[str, ...]
    window: str | None  # in words; None if every row is read
    estimated_rows: int | None
    chunks: int
    readers: int
    columns: tuple[ColumnMapping, ...]
    read: str
    steps: tuple[str, ...]


@frozen
class Sample:
    columns: tuple[ColumnMapping, ...]
    table: "pa.Table"

    @property
    def rows(self) -> list[tuple[str | None, ...]]:
        """As text."""
        from tablehaul.spelling.printing import as_text

        return list(
            zip(*(as_text(c.combine_chunks()).to_pylist() for c in self.table.columns), strict=True)
        )


@frozen
class Difference:
    kind: str
    key: dict[str, str | None]  # as text; with no key, the row's first values
    columns: tuple[str, ...]


@frozen
class Verification:
    method: str
    source_rows: int
    copy_rows: int
    missing: int = 0
    extra: int = 0
    changed: int = 0
    pending: int = 0  # the next run brings them
    kept: int = 0  # by the table's settings
    rejected: int = 0
    of_other_sources: int = 0
    columns: dict[str, int] = field(default_factory=dict)  # how many rows differ in each
    samples: tuple[Difference, ...] = ()
    is_repaired: bool = False

    @property
    def is_clean(self) -> bool:
        return self.is_repaired or not (self.missing or self.extra or self.changed)

    @property
    def summary(self) -> str:
        counts = ((getattr(self, kind), kind) for kind in ("missing", "extra", "changed"))
        return ", ".join(f"{count:,} {kind}" for count, kind in counts if count)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@frozen
class StateRecord:
    run_id: str
    published_at: str
    rows: int
    cursor: str | None = None
    highest: str | None = None
    reads_from: str | None = None  # None: the next run's window has no lower bound


@frozen
class TableResult:
    source: str
    table: str
    status: Status
    destination: str | None = None
    mode: str | None = None
    rows: int = 0  # staged
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    rejected: int = 0
    position: str | None = None  # the cursor's highest value
    seconds: float = 0.0
    notes: tuple[str, ...] = ()
    counts: dict[str, int] = field(default_factory=dict)
    error: str | None = None
    entry: str | None = None  # the name or wildcard under `tables` that it falls under
    started_at: str | None = None
    phases: dict[str, float] = field(default_factory=dict)  # seconds
    failed_in: str | None = None  # a phase
    rows_read: int = 0
    bytes_read: int = 0
    read_from: str | None = None  # the cursor value at which the window began
    table_rows: int | None = None  # of this source, afterwards
    schema_changes: tuple[str, ...] = ()
    checks: dict[str, bool] = field(default_factory=dict)  # whether each passed
    columns: tuple[ColumnMapping, ...] = field(default=(), repr=False)
    plan: TablePlan | None = None
    states: tuple[StateRecord, ...] | None = None
    verification: Verification | None = None
    sample: Sample | None = None
    settings: dict[str, Any] | None = None  # as `guess` found them
    exception: Exception | None = field(default=None, repr=False, compare=False)

    @property
    def name(self) -> str:
        return f"{self.source}.{self.table}"

    def to_json(self) -> dict[str, Any]:
        apart = ("plan", "states", "sample", "settings", "verification", "columns", "exception")
        content = {name: value for name, value in vars(self).items() if name not in apart}
        if self.verification is not None:
            content["verification"] = self.verification.to_json()
        if self.sample is not None:
            content["sample"] = {
                "columns": list(map(asdict, self.sample.columns)),
                "rows": self.sample.rows,
            }
        if self.settings is not None:
            content["settings"] = self.settings
        if self.states is not None:
            content["states"] = list(map(asdict, self.states))
        return content | ({"plan": asdict(self.plan)} if self.plan else {})


@frozen
class Result:
    """One table's failure does not stop the others, so look at `ok`."""

    run_id: str
    tables: tuple[TableResult, ...]
    seconds: float
    cancelled: bool = False
    is_on_stdout: bool = False  # the rows are, so nothing else may be

    @property
    def ok(self) -> bool:
        return not self.cancelled and all(table.status == "ok" for table in self.tables)

    @property
    def rows(self) -> int:
        return sum(table.rows for table in self.tables)

    def raise_for_failure(self) -> "Result":
        """Raise the first failed table's error, if there is one."""
        for table in self.tables:
            if table.exception is not None:
                table.exception.add_note(f"while loading {table.name}")
                raise table.exception
        return self

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "run_id": self.run_id,
            "rows": self.rows,
            "seconds": self.seconds,
            "cancelled": self.cancelled,
            "tables": [table.to_json() for table in self.tables],
        }


def describe_superseded(rows: int) -> list[str]:
    """A `key` that lacks a column shows in nothing else."""
    return [f"source rows that give way to a later one with the same `key`: {rows:,}"] * bool(rows)
