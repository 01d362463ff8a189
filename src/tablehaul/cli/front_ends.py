"""The commands that run other tools' jobs."""

import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import tablehaul
from tablehaul.cli import flags, reports
from tablehaul.cli.running import Output, perform
from tablehaul.engine.results import Result
from tablehaul.errors import file_errors

if TYPE_CHECKING:
    from tablehaul.compat.translation import Asked, Translation

_FILE = click.Path(path_type=Path)
_DAY = click.DateTime(["%Y-%m-%d"])


def _asked(destination: str | None) -> "Asked":
    from tablehaul.compat.translation import Asked

    return Asked(destination)


_convert = click.option("--convert", is_flag=True, help="Only print it as a pipeline file.")


def _print_converted(translate: Callable[[], Any], out: Output) -> None:
    with out.reporting_errors():
        text = tablehaul.convert(translate())
    out.print_text(text)


def _load(
    translate: Callable[[], "Translation"], out: Output, convert: bool = False, **options: Any
) -> None:
    if convert:
        _print_converted(translate, out)
        return
    perform(
        lambda **given: tablehaul.run(translate(), **given),
        reports.run_summary,
        out=out,
        shows_progress=True,
        **options,
    )


@click.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@flags.output
def druzhba(arguments: tuple[str, ...], out: Output) -> None:
    """Run Druzhba's jobs, from DRUZHBA_CONFIG_DIR."""
    from tablehaul.compat.druzhba.running import parser, run

    given = parser().parse_args(arguments)
    out = replace(out, log_level=flags.level_named(given.log_level)) if given.log_level else out

    def selects(result: Result) -> Iterator[str]:
        yield from (f"-- {table.name}\n{table.plan.read};" for table in result.tables if table.plan)
        yield from (line for line in reports.check_report(result) if line.startswith("error: "))

    dry = {
        "validate_only": reports.check_report,
        "compile_only": selects,
        "print_sql_only": reports.plan_report,
    }
    report = next((report for flag, report in dry.items() if getattr(given, flag)), None)
    perform(run, report or reports.run_summary, given, out=out, shows_progress=report is None)


@click.group()
def embulk() -> None:
    """Run an Embulk job."""


def _embulk_options(command: flags.F) -> flags.F:
    for option in (
        click.argument("config", type=_FILE),
        click.option("-l", "level", metavar="LEVEL", help="As --log-level."),
        click.option("--log-path", "--log", type=_FILE, help="Add the log to this file."),
        click.option(
            "-X", "-b", "--bundle", "-L", "--load", "-I", "-C", "unused", multiple=True, hidden=True
        ),
    ):
        command = option(command)
    return flags.output(command)


def _logging(out: Output, level: str | None, log_path: Path | None, unused: object) -> Output:
    if log_path:
        with out.reporting_errors(), file_errors(log_path):
            out = replace(out, stream=log_path.open("a", encoding="utf-8"))
    return replace(out, log_level=flags.level_named(level)) if level else out


_diff = click.option(
    "-c",
    "--config-diff",
    "-o",
    "--output",
    "diff",
    type=_FILE,
    help="The file that keeps the position.",
)
_resume = click.option(
    "-r", "--resume-state", type=_FILE, help="A load resumes with or without it."
)


@embulk.command("run")
@_diff
@_resume
@flags.destination
@flags.verify
@flags.refreshes
@flags.executor
@_embulk_options
def embulk_run(
    config: Path,
    diff: Path | None,
    resume_state: Path | None,
    destination: str | None,
    out: Output,
    verify: bool,
    full_refresh: bool,
    rebuild: bool,
    executor: str | None,
    staging: str | None,
    **logging: Any,
) -> None:
    """Load."""
    from tablehaul.compat.embulk.translating import translate

    _load(
        lambda: translate(config, _asked(destination), diff),
        _logging(out, **logging),
        verify=verify,
        full_refresh=full_refresh,
        rebuild=rebuild,
        executor=executor,
        staging=staging,
    )


@embulk.command("preview")
@click.option("-G", "--vertical", is_flag=True, help="A line for each value.")
@flags.destination
@_embulk_options
def embulk_preview(
    config: Path, vertical: bool, destination: str | None, out: Output, **logging: Any
) -> None:
    """Show the first rows."""
    from tablehaul.compat.embulk.translating import translate

    def preview(**control: Any) -> Result:
        with tempfile.TemporaryDirectory() as folder:
            asked = _asked(destination or str(Path(folder, "nowhere.duckdb")))
            job = translate(config, asked, None)
            return job.reworded(tablehaul.preview(job.pipeline, **control))

    perform(
        preview,
        reports.vertical_report if vertical else reports.preview_report,
        out=_logging(out, **logging),
    )


@embulk.command("guess")
@click.option("-o", "--output", type=_FILE, help="Write the config there.")
@click.option(
    "-g", "--guess", "plugins", default="", metavar="NAMES", help="Such as csv_all_strings."
)
@_embulk_options
def embulk_guess(
    config: Path, output: Path | None, plugins: str, out: Output, **logging: Any
) -> None:
    """Print the config, with its parser filled in."""
    from tablehaul.compat.embulk.completing import guessed_config

    with _logging(out, **logging).reporting_errors():
        text = guessed_config(config, plugins=plugins.split(","), hides_secrets=output is None)
        if output:
            with file_errors(output):
                output.write_text(text, "utf-8")
    text = f"Wrote {output}.\n" if output else text
    out.print_text(text)


@embulk.command("cleanup")
@_resume
@flags.destination
@_embulk_options
def embulk_cleanup(
    config: Path, resume_state: Path | None, destination: str | None, out: Output, **logging: Any
) -> None:
    """Drop the rows that an interrupted load has kept for resuming."""
    from tablehaul.compat.embulk.translating import translate

    perform(
        lambda **control: tablehaul.clean_up(
            translate(config, _asked(destination), None), **control
        ),
        reports.cleanup_report,
        out=_logging(out, **logging),
    )


@click.command("glue-extract")
@click.argument("config", type=_FILE)
@click.option(
    "--payload", metavar="JSON|FILE", help="With extract_tables, source_name and reingest."
)
@click.option(
    "--bounds",
    type=click.Choice(["split", "filter"]),
    default="split",
    help="What the bounds of a PE do.",
)
@click.option(
    "--extract-s3-uri",
    "--extract_s3_uri",
    metavar="URL",
    help="Default: the bucket in extract_s3_bucket.",
)
@click.option(
    "--tracking-table",
    "--tracking_table_name",
    metavar="NAME",
    help="Default: extract_tracking_table.",
)
@click.option("--topic", metavar="ARN", help="For notices. By default the source's own.")
@click.option(
    "--reingest",
    type=bool,
    is_flag=False,
    flag_value=True,
    default=False,
    help="Extract every row anew.",
)
@flags.destination
@flags.verify
@click.option("--extract-table", "--extract_table", metavar="NAME", help="Only this table.")
@_convert
@flags.workers
@flags.executor
@flags.output
def glue_extract(
    config: Path,
    convert: bool,
    destination: str | None,
    out: Output,
    verify: bool,
    workers: int | None,
    executor: str | None,
    staging: str | None,
    **given: Any,
) -> None:
    """Run a Glue JDBC extract config."""
    from tablehaul.compat.glue.translating import Flags, translate

    _load(
        lambda: translate(config, _asked(destination), Flags(**given)),
        out,
        convert,
        verify=verify,
        workers=workers,
        executor=executor,
        staging=staging,
    )


@click.command()
@click.argument("config", type=_FILE)
@click.option(
    "--sync", type=click.Choice(["snapshot", "date_range", "incremental"]), default="snapshot"
)
@click.option("--host", "hosts", multiple=True, metavar="ALIAS", help="Only this host.")
@click.option("--schema", "schemas", multiple=True, metavar="NAME", help="Only this source schema.")
@click.option("-t", "--table", "tables", multiple=True, metavar="NAME", help="Only this table.")
@click.option(
    "--start-date", "--since", "start", type=_DAY, metavar="DATE", help="The range's first day."
)
@click.option("--end-date", "end", type=_DAY, metavar="DATE", help="Its last day.")
@click.option(
    "--target-database", "database", metavar="NAME", help="Default: the source schema's name."
)
@click.option("--target-schema", metavar="NAME", help="Default: production.")
@flags.destination
@flags.verify
@flags.workers
@_convert
@flags.output
def sql2sf(
    config: Path,
    convert: bool,
    start: datetime | None,
    end: datetime | None,
    destination: str | None,
    out: Output,
    verify: bool,
    workers: int | None,
    **given: Any,
) -> None:
    """Run the syncs of a sql2sf_sources.yml."""
    from tablehaul.compat.sql2sf import Flags, translate

    chosen = Flags(
        start_date=start.date() if start else None, end_date=end.date() if end else None, **given
    )
    _load(
        lambda: translate(config, _asked(destination), chosen),
        out,
        convert,
        verify=verify,
        workers=workers,
    )


@click.command()
@click.argument("spec", type=_FILE)
@click.argument("folder", metavar="DIR", type=_FILE)
@flags.destination
@flags.verify
@flags.output
def egress(spec: Path, folder: Path, destination: str | None, out: Output, verify: bool) -> None:
    """Load a Pachyderm output repo, as its spec's SQL egress would."""
    from tablehaul.compat.egress import translate

    _load(lambda: translate(spec, folder, _asked(destination)), out, verify=verify)


@click.command()
@flags.any_job()
@flags.output
def convert(file: Any, out: Output) -> None:
    """Print another tool's job as a pipeline file, which carries on from its position."""
    _print_converted(file, out)


COMMANDS = (druzhba, embulk, glue_extract, sql2sf, egress, convert)
