"""Another tool's job as a pipeline, with what it takes to keep that tool's state current."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

from tablehaul.compat.sections import Findings, Ref, has_reference
from tablehaul.config.document import Document
from tablehaul.config.loading import pipeline_of
from tablehaul.config.model import Pipeline
from tablehaul.config.references import escape
from tablehaul.config.urls import Url
from tablehaul.connectors.protocols import DatabaseSource, Destination
from tablehaul.engine.events import Listener
from tablehaul.engine.results import Result
from tablehaul.engine.run import Options, Run
from tablehaul.frozen import frozen
from tablehaul.schema.names import TableName

T = TypeVar("T")
Keys = dict[str, Any]
_IN_ANY_JOB = {
    "one run with it is enough.": "one run with it is enough. Only a pipeline file takes that "
    "setting; `tablehaul convert` makes one."
}


@frozen
class Asked:
    """What every front end can be told."""

    destination: str | None = None  # for a trial
    # If false, no database or service is asked, so only the tables' names can be relied on.
    looks: bool = True

    @property
    def trial(self) -> Url | None:
        return None if self.destination is None else Url.of(self.destination, "--destination")

    def target(self, *parts: str | None) -> str:
        """A `to`, from a schema and a table. SQLite has no schemas."""
        *schemas, table = parts
        has_schemas = not self.trial or self.trial.resolve().engine != "sqlite"
        return str(TableName(str(table), *reversed(schemas if has_schemas else [])))


@dataclass
class Translation:
    origin: Path
    document: Keys  # as a pipeline file would have it
    findings: Findings
    options: Keys = field(default_factory=dict)  # of `run`
    listeners: list[Listener] = field(default_factory=list)
    before_run: Callable[[], None] = lambda: None
    after_run: Callable[[Result], None] = lambda result: None
    # The tool's own words for native keys that messages name.
    wording: Mapping[str, str] = field(default_factory=dict)
    # Why `run` has nothing to do, if so.
    idle_because: str | None = None
    has_other_destination: bool = False
    # Makes the document one that stands by itself, and says what it then does differently.
    before_converting: Callable[[], list[str]] = list

    @property
    def pipeline(self) -> Pipeline:
        return _pipeline(self.document, self.origin)

    @property
    def is_trial(self) -> bool:
        return self.has_other_destination or isinstance(self.document["destination"]["url"], Url)

    @property
    def notes(self) -> list[str]:
        names = ", ".join(f"`{key}`" for key in dict.fromkeys(self.findings.unheeded))
        has = "has" if len(set(self.findings.unheeded)) == 1 else "have"
        return [f"{names} {has} no effect"] * bool(names)

    def reworded(self, result: Result) -> Result:
        tables = list(result.tables)
        for native, own in {**_IN_ANY_JOB, **self.wording}.items():
            tables = [replace(t, error=t.error and t.error.replace(native, own)) for t in tables]
        return replace(result, tables=tuple(tables))


def as_written(value: Any) -> Any:
    """The data of a pipeline file, with no key that says nothing."""
    if isinstance(value, dict):
        return {
            key: as_written(item) for key, item in value.items() if item is not None and item != []
        }
    if isinstance(value, list | tuple):
        return list(map(as_written, value))
    if isinstance(value, Ref):
        return str(value)
    return escape(str(value)) if isinstance(value, str | Path) else value


def _pipeline(document: Keys, origin: Path) -> Pipeline:
    base = origin.absolute() if origin.is_dir() else origin.absolute().parent
    return pipeline_of(Document(as_written(document), {(): f"{origin}, as translated"}), base)


def server_url(scheme: str, host: Ref, port: Ref | None, *path: Ref | None) -> Ref:
    names = (p if has_reference(p) else quote(p, safe="") for p in path if p is not None)
    return Ref(f"{scheme}://{host}{f':{port}' if port else ''}/{'/'.join(names)}")


def verbatim(sql: str | None) -> str | None:
    """For a key that is a template."""
    if sql and any(mark in sql for mark in ("{{", "{%", "{#")):
        return f"{{% raw %}}{sql}{{% endraw %}}"
    return sql


@contextmanager
def _opened(document: Keys, origin: Path, command: str) -> Iterator[Run]:
    with closing(Run(_pipeline(document, origin), Options(), command)) as run:
        yield run


def in_destination(
    keys: Keys, origin: Path, action: Callable[[Destination], T], *, writes: bool = False
) -> T:
    unused = {"none": {"url": "none", "tables": ["none"]}}
    document = {"destination": keys, "sources": unused}
    with _opened(document, origin, "keep_state" if writes else "plan") as run:
        run.open_destination(run.locate_destination())
        run.retries = run.pipeline.retries if writes else 1
        run.retrying("destination", run.destination.identity)
        return run.retrying("destination", lambda: action(run.destination))


def origin_of(keys: Keys, origin: Path) -> str:
    """A source's address, as a state has it."""
    document = {"destination": "-", "sources": {"source": keys | {"tables": ["none"]}}}
    [url] = _pipeline(document, origin).sources["source"].places("source").values()
    return str(url.resolve())


def in_source(keys: Keys, origin: Path, action: Callable[[DatabaseSource], T]) -> T:
    document = {"destination": "-", "sources": {"source": keys | {"tables": ["none"]}}}
    with _opened(document, origin, "plan") as run:
        run.open(run.locate_destination())
        run.retries = 1
        source = run.sources["source"].connector
        assert isinstance(source, DatabaseSource)
        return run.retrying("source", lambda: action(source))
