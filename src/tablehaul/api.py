"""The commands, as functions."""

import threading
from collections.abc import Sequence
from pathlib import Path

from tablehaul.config.loading import build_pipeline, load_pipeline
from tablehaul.config.model import Mode, Pipeline
from tablehaul.config.urls import Url
from tablehaul.engine.events import Listener
from tablehaul.engine.executor import execute
from tablehaul.engine.loading import load_table
from tablehaul.engine.previewing import check_table, plan_table
from tablehaul.engine.results import Result
from tablehaul.engine.run import Options, Run
from tablehaul.engine.scaffold import Scaffold, scaffold
from tablehaul.errors import ConfigError, file_error

Names = str | Sequence[str]


def run(
    pipeline: Pipeline | str | Path,
    *,
    sources: Names = (),
    tables: Names = (),
    workers: int | None = None,
    listeners: Sequence[Listener] = (),
    cancel: threading.Event | None = None,
) -> Result:
    """Load the pipeline's tables, or those of `sources` and `tables`.

    A table that fails is reported in the result. An error that stops the whole run is raised.
    Setting `cancel`, or Ctrl-C, stops the run and leaves unfinished tables as they were.
    """
    options = _options(sources, tables, workers, listeners, cancel)
    return execute(Run(_pipeline(pipeline), options, read_only=False), load_table)


def copy(
    source: str | Path,
    destination: str | Path,
    *,
    tables: Names = (),
    to: str | None = None,
    mode: Mode | None = None,
    where: str | None = None,
    key: Names = (),
    cursor: Names = (),
    workers: int | None = None,
    listeners: Sequence[Listener] = (),
    cancel: threading.Event | None = None,
) -> Result:
    """`run` without a file. With no `tables`, every table of the source's default schema."""
    url = Url.of(source, "the source")
    given = {"to": to, "mode": mode, "where": where, "key": _list(key), "cursor": _list(cursor)}
    settings = {name: value for name, value in given.items() if value}
    pipeline = build_pipeline(
        {
            "destination": Url.of(destination, "the destination"),
            "sources": {
                url.resolve().label: {
                    "url": url,
                    "tables": dict.fromkeys(_list(tables) or ["*"], settings),
                }
            },
        }
    )
    return run(pipeline, workers=workers, listeners=listeners, cancel=cancel)


def plan(
    pipeline: Pipeline | str | Path,
    *,
    sources: Names = (),
    tables: Names = (),
    workers: int | None = None,
    listeners: Sequence[Listener] = (),
    cancel: threading.Event | None = None,
) -> Result:
    """What `run` would do, in each table's `plan`. Writes nothing."""
    options = _options(sources, tables, workers, listeners, cancel)
    return execute(Run(_pipeline(pipeline), options, read_only=True), plan_table)


def check(
    pipeline: Pipeline | str | Path,
    *,
    offline: bool = False,
    listeners: Sequence[Listener] = (),
    cancel: threading.Event | None = None,
) -> Result:
    """Check the file and its variables and, unless `offline`, the connections and rights."""
    pipeline = _pipeline(pipeline)
    checking = Run(pipeline, _options((), (), None, listeners, cancel), read_only=True)
    if offline:
        return Result(checking.id, (), 0.0)
    return execute(checking, check_table)


def init(
    source: str | Path, destination: str | Path, *, output: str | Path | None = None
) -> Scaffold:
    """Draft a pipeline file from the source's catalog, and write it to `output`, if given."""
    file = None if output is None else Path(output)
    if file is not None and file.exists():
        raise ConfigError(f"{file} exists already. Choose another name with -o.")
    folder = file.absolute().parent if file else Path.cwd()
    draft = scaffold(Url.of(source, "the source"), Url.of(destination, "the destination"), folder)
    if file is not None:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with file.open("x", encoding="utf-8") as stream:
                stream.write(draft.text)
        except OSError as error:
            raise file_error(error, file) from error
    return draft


def _pipeline(pipeline: Pipeline | str | Path) -> Pipeline:
    return pipeline if isinstance(pipeline, Pipeline) else load_pipeline(pipeline)


def _list(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _options(
    sources: Names,
    tables: Names,
    workers: int | None,
    listeners: Sequence[Listener],
    cancel: threading.Event | None,
) -> Options:
    if workers is not None and workers < 1:
        raise ConfigError("`workers` should be at least 1")
    return Options(_list(sources), _list(tables), workers, listeners, cancel or threading.Event())
