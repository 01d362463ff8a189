"""The commands, as functions."""

import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict, Union, Unpack

from tablehaul.config.loading import build_pipeline, load_pipeline
from tablehaul.config.model import Pipeline
from tablehaul.config.tables import Mode
from tablehaul.config.urls import Address, Url
from tablehaul.connectors.registry import source_class
from tablehaul.engine.events import Listener, Notice
from tablehaul.engine.executor import execute
from tablehaul.engine.results import Result, TableResult
from tablehaul.engine.route import Route
from tablehaul.engine.run import RECORDED_COMMANDS, Options, Run, is_fixed_range
from tablehaul.errors import ConfigError, file_error
from tablehaul.history.health import Status
from tablehaul.observe import standard

if TYPE_CHECKING:
    from tablehaul.commands.scaffold import Scaffold
    from tablehaul.compat.translation import Translation
    from tablehaul.dashboard.serving import ReportServer

Names = str | Sequence[str]
SourceLike = str | Path | Callable[..., Iterable[Any]]
PipelineLike = Union[Pipeline, Mapping[str, Any], str, Path, "Translation"]


class Control(TypedDict, total=False):
    listeners: Sequence[Listener]
    # Setting it, or Ctrl-C, stops the run and leaves unfinished tables as they were.
    cancel: threading.Event


class Choice(Control, total=False):
    sources: Names | None
    tables: Names | None
    entries: Names | None  # only the tables that fall under these names or wildcards of the file


class Reload(Control, total=False):
    workers: int | None
    executor: str | None
    staging: str | None
    full_refresh: bool  # replace the rows, and keep the table
    rebuild: bool  # make the table anew
    # Reload the rows with since <= column < until, and leave the position as it is.
    since: str | None
    until: str | None
    column: str | None


class Range(Choice, total=False):
    workers: int | None
    since: str | None
    until: str | None
    column: str | None


class RunOptions(Choice, Reload, total=False):
    pass


def run(pipeline: PipelineLike, *, verify: bool = False, **options: Unpack[RunOptions]) -> Result:
    """Load the pipeline's tables, or those of `sources` and `tables`.

    A table that fails is reported in the result. An error that stops the whole run is raised.
    """
    if isinstance(pipeline, Pipeline | Mapping | str | Path):
        return _load(
            _start(pipeline, options, "reload" if _has_fixed_range(options) else "run"), verify
        )
    if pipeline.idle_because:
        for listener in options.get("listeners", ()):
            listener(Notice(pipeline.idle_because, "warning"))
        return Result("", (), 0.0)
    pipeline.before_run()
    is_range = _has_fixed_range({**pipeline.options, **options})
    result = _load(_start(pipeline, options, "reload" if is_range else "run"), verify)
    pipeline.after_run(result)
    return pipeline.reworded(result)


def _has_fixed_range(options: Mapping[str, Any]) -> bool:
    return is_fixed_range(options.get("since"), options.get("until"))


def _load_table(run: Run, route: Route) -> TableResult:
    from tablehaul.engine.loading import load_table  # `execute` imports it while it connects

    return load_table(run, route)


def _load_together(run: Run, routes: list[Route]) -> list[TableResult]:
    from tablehaul.engine.loading import load_together

    return load_together(run, routes)


def _load(run: Run, verify: bool) -> Result:
    if not verify:
        return execute(run, _load_table, _load_together)
    from tablehaul.comparing.verifying import load_and_verify

    return execute(run, lambda run, route: load_and_verify(run, [route])[0], load_and_verify)


def verify(
    pipeline: PipelineLike,
    *,
    counts: bool = False,
    repair: bool = False,
    method: Literal["checksums", "stream"] | None = None,
    **options: Unpack[Range],
) -> Result:
    """Compare each table with its source. One that differs has the status `differs`."""
    from tablehaul.comparing.verifying import Asked, verify_table  # it needs DuckDB

    action = partial(verify_table, asked=Asked(counts, repair, method))
    return execute(
        _start(
            pipeline, options, "spot_check" if counts or _has_fixed_range(options) else "verify"
        ),
        action,
    )


def copy(
    source: SourceLike,
    destination: str | Path,
    *,
    tables: Names | None = None,
    to: str | None = None,
    mode: Mode | None = None,
    where: str | None = None,
    key: Names | None = None,
    cursor: Names | None = None,
    lookback: str | None = None,
    format: str | None = None,
    partition_by: Names | None = None,
    atomic: bool = False,
    verify: bool = False,
    settings: Mapping[str, Any] | None = None,
    **options: Unpack[Reload],
) -> Result:
    """`run` without a file. With no `tables`, every table of the source.

    `format` is the destination's if that is files, else the source's. `settings` are table keys.
    """
    url = Url.of(destination, "the destination")
    writes_files = url.resolve().engine == "files"
    given = {
        "to": to,
        "mode": mode,
        "where": where,
        "key": key,
        "cursor": cursor,
        "lookback": lookback,
        "format": None if writes_files else format,
        "partition_by": partition_by,
    }
    keys = {name: value for name, value in given.items() if value is not None} | dict(
        settings or {}
    )
    place = {"url": url, "format": format if writes_files else None}
    pipeline = _one_off(source, place, tables, keys, atomic=atomic)
    return _load(_start(pipeline, {**options, "ad_hoc": True}, "copy"), verify)


def _one_off(
    source: SourceLike,
    destination: object,
    tables: Names | None,
    keys: Mapping[str, Any],
    *,
    atomic: bool = False,
) -> dict[str, Any]:
    if callable(source):
        if tables:
            raise ConfigError("a function is one table, so it takes no `tables`; `to` names it")
        name = getattr(source, "__name__", "rows")
        return {
            "destination": destination,
            "sources": {name: {"tables": {name: {**keys, "function": source}}}},
        }
    url = Url.of(source, "the source")
    address = url.resolve()
    label = address.label
    entries = dict.fromkeys(_names("tables", tables) or [_entry_for_all(address, keys)], keys)
    return {
        "destination": destination,
        "sources": {label: {"url": url, "tables": entries, "atomic": atomic}},
    }


def _entry_for_all(address: Address, keys: Mapping[str, Any]) -> str:
    # A sheet, a member or a path is one table, which no catalog lists.
    if keys.keys() & {"sheet", "member", "path"}:
        return address.label
    return "*.*" if source_class(address).has_schemas else "*"


def preview(
    source: Pipeline | Mapping[str, Any] | SourceLike,
    *,
    rows: int = 10,
    settings: Mapping[str, Any] | None = None,
    **options: Unpack[Choice],
) -> Result:
    """The first rows of a pipeline's tables, or of any source's, in each table's `sample`."""
    from tablehaul.commands.previewing import preview_table

    if isinstance(source, Mapping | Pipeline) or (
        not callable(source) and str(source).lower().endswith((".yml", ".yaml"))
    ):
        if settings:
            raise ConfigError("--set is for a file of data; a pipeline has its own settings")
        return execute(_start(source, options, "preview"), partial(preview_table, rows=rows))
    with _nowhere() as destination:
        pipeline = _one_off(source, destination, options.pop("tables", None), settings or {})
        return execute(_start(pipeline, options, "preview"), partial(preview_table, rows=rows))


def guess(
    source: str | Path,
    *,
    tables: Names | None = None,
    settings: Mapping[str, Any] | None = None,
    **options: Unpack[Control],
) -> str:
    """A pipeline file that states the format, layout and types found in a file or a folder."""
    from tablehaul.commands.guessing import as_pipeline, guess_table

    url = Url.of(source, "the source")
    if url.resolve().engine != "files":
        raise ConfigError(
            "`guess` is for files. For a database, use `tablehaul init`; for an API, write a "
            "pipeline, and try it with `tablehaul preview`."
        )
    with _nowhere() as destination:
        pipeline = _one_off(source, destination, tables, settings or {})
        return as_pipeline(
            execute(_start(pipeline, options, "guess"), guess_table).raise_for_failure(), url
        )


@contextmanager
def _nowhere() -> Iterator[Path]:
    """A destination that is only looked at, and is empty."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "nowhere.duckdb")


def plan(pipeline: PipelineLike, **options: Unpack[RunOptions]) -> Result:
    """What `run` would do, in each table's `plan`. Writes nothing."""
    from tablehaul.commands.previewing import plan_table

    job = load_job(pipeline) if isinstance(pipeline, str | Path) else pipeline
    result = execute(_start(job, options, "plan"), plan_table)
    if isinstance(job, Pipeline | Mapping) or not result.tables:
        return result
    first, *others = result.tables
    return replace(result, tables=(replace(first, notes=(*job.notes, *first.notes)), *others))


def load_job(
    file: str | Path,
    *,
    destination: str | None = None,
    diff: str | Path | None = None,
    folder: str | Path | None = None,
    looks: bool = True,
) -> "Pipeline | Translation":
    """A pipeline file, or another tool's job. `diff` is Embulk's file, and `folder` Pachyderm's."""
    try:
        pipeline = load_pipeline(file)
    except ConfigError:
        from tablehaul import compat

        if "://" in str(file) or not compat.recognise(Path(file)):
            raise
        return compat.translate(
            file, destination=destination, diff=diff, folder=folder, looks=looks
        )
    if destination is None:
        return pipeline
    url = Url.of(destination, "--destination")
    place = pipeline.destination.model_copy(update={"url": url, "engine": None, "options": {}})
    return pipeline.model_copy(update={"destination": place})


def deploy_aws(
    file: str | Path,
    output: str | Path,
    *,
    job_type: Literal["glue", "emr", "ecs"] | None = None,
    architecture: Literal["x86_64", "arm64"] = "x86_64",
    worker_no: int | None = None,
    worker_type: str | None = None,
) -> list[Path]:
    """Write the files that run a pipeline or a Glue-extract config on AWS, and list them."""
    from tablehaul.deploy.writing import Wishes, write_files

    wishes = Wishes(job_type, architecture, worker_no, worker_type)
    return write_files(Path(file), Path(output), wishes)


def convert(job: PipelineLike) -> str:
    """Another tool's job as the text of a pipeline file."""
    from tablehaul.compat.printing import as_pipeline_file

    job = load_job(job) if isinstance(job, str | Path) else job
    if isinstance(job, Pipeline | Mapping):
        raise ConfigError("that is a pipeline file already")
    return as_pipeline_file(job)


def clean_up(pipeline: PipelineLike, **options: Unpack[Choice]) -> Result:
    """Drop the rows that interrupted loads have kept for resuming."""
    from tablehaul.commands import state

    return execute(_start(pipeline, options, "clean_up"), state.clean_up)


def check(pipeline: PipelineLike, *, offline: bool = False, **options: Unpack[Control]) -> Result:
    """Check the file and its variables and, unless `offline`, the connections and rights."""
    from tablehaul.commands.previewing import check_table

    checking = _start(pipeline, options, "check")
    if checking.pipeline.unheard:
        raise ConfigError("\n".join(checking.pipeline.unheard))
    if not offline:
        return execute(checking, check_table)
    with closing(checking):
        checking.open(checking.locate_destination())
    return Result(checking.id, (), 0.0)


def show_state(
    pipeline: PipelineLike, *, history: bool = False, **options: Unpack[Choice]
) -> Result:
    """Each table's last commit, or all of them, in its `states`."""
    from tablehaul.commands import state

    action = state.history if history else state.show
    return execute(_start(pipeline, options, "show_state"), action)


def set_position(pipeline: PipelineLike, value: str | None, **options: Unpack[Choice]) -> Result:
    """Make the next run of `tables` read from `value` up or, with None, read every row."""
    from tablehaul.commands import state

    if not options.get("tables"):
        raise ConfigError("name the tables with -t; -t '*' means all of a default schema")
    return execute(_start(pipeline, options, "set_position"), partial(state.move, value=value))


def init(
    source: str | Path, destination: str | Path, *, output: str | Path | None = None
) -> "Scaffold":
    """Draft a pipeline file from the source's catalog, and write it to `output`, if given."""
    from tablehaul.commands.scaffold import scaffold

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


def list_tables(pipeline: PipelineLike, **options: Unpack[Choice]) -> Result:
    """The tables that a run would load now, each with its `entry` and its `destination`."""
    return execute(
        _start(pipeline, options, "list_tables"), lambda _, route: route.succeeded(None, ())
    )


def status(pipeline: PipelineLike, **options: Unpack[Choice]) -> Status:
    """How each table is, from the run history. No source is asked."""
    from tablehaul.history.reading import HistoryReader

    return HistoryReader().status(_start(pipeline, options, "status"))


def report(pipeline: PipelineLike, output: str | Path | None = None) -> str:
    """The run history as one HTML page, which is also written to `output`, if given."""
    from tablehaul.dashboard.page import render, save

    page = render(_report_reader(pipeline, waits=True)())
    if output is not None:
        save(page, Path(output))
    return page


def report_server(pipeline: PipelineLike, *, port: int = 0) -> "ReportServer":
    """A server on loopback that keeps the report live at its `url`. Call its `serve_forever`."""
    from tablehaul.dashboard.serving import ReportServer

    return ReportServer(port, _report_reader(pipeline, waits=False))


def _report_reader(pipeline: PipelineLike, *, waits: bool) -> Callable[[], dict[str, Any]]:
    from tablehaul.dashboard.data import MOST_RUNS, report_data
    from tablehaul.history.reading import HistoryReader

    title = Path(pipeline).name if isinstance(pipeline, str | Path) else "pipeline"
    reader = HistoryReader(MOST_RUNS)

    def read() -> dict[str, Any]:
        model = _as_pipeline(_as_job(pipeline, "status"))
        if not waits:
            at_once = model.destination.model_copy(update={"lock_timeout": 0})
            model = model.model_copy(update={"destination": at_once})
        return report_data(title, reader.status(_start(model, {}, "status")))

    return read


def _as_job(pipeline: PipelineLike, command: str) -> "Pipeline | Translation":
    if isinstance(pipeline, Mapping):
        return build_pipeline(pipeline)
    if not isinstance(pipeline, str | Path):
        return pipeline
    is_run = command in ("run", "reload")
    job = load_job(pipeline, looks=command != "status" and not is_run)
    if is_run and not isinstance(job, Pipeline):
        raise ConfigError(
            f"{pipeline} is another tool's job. Run it with that tool's command, as in `tablehaul "
            f"embulk run`, or `convert` it."
        )
    return job


def _as_pipeline(job: "Pipeline | Translation") -> Pipeline:
    return job if isinstance(job, Pipeline) else job.pipeline


def _start(pipeline: PipelineLike, given: Mapping[str, Any], command: str) -> Run:
    is_recorded = command in RECORDED_COMMANDS
    monitors = standard.from_environment() if is_recorded else []
    try:
        model = _as_pipeline(job := _as_job(pipeline, command))
    except ConfigError as error:
        standard.tell_of_false_start(monitors, command, error)
        raise
    if not isinstance(job, Pipeline):
        loads = command in ("run", "reload", "plan")
        own = {key: value for key, value in job.options.items() if loads or key == "follows_start"}
        given = {
            **own,
            **{key: value for key, value in given.items() if value or key not in own},
            "warnings": job.findings.warnings,
        }
        monitors = [
            *(() if job.is_trial else monitors),
            *(job.listeners if command == "run" else ()),
        ]
    owners = standard.for_owners(model) if is_recorded else []
    chosen = {name: _names(name, given.get(name)) for name in ("sources", "tables", "entries")}
    listeners = [*given.get("listeners", ()), *standard.for_logging(), *monitors, *owners]
    return Run(model, Options(**{**given, **chosen, "listeners": listeners}), command)


def _names(setting: str, names: Names | None) -> list[str]:
    if names is not None and not names:
        raise ConfigError(f"`{setting}` is empty; leave it out to mean all")
    return [names] if isinstance(names, str) else list(names or ())
