"""The options that several commands share."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from functools import wraps
from pathlib import Path
from typing import Any, TypeVar, cast

import click

import tablehaul
from tablehaul.cli.running import Output
from tablehaul.engine.events import Level
from tablehaul.errors import TablehaulError
from tablehaul.observe.logs import LEVELS

F = TypeVar("F", bound=Callable[..., Any])

_OTHER_LEVELS = {"trace": "debug", "warn": "warning", "critical": "error", "fatal": "error"}
pipeline_file = click.argument("file", type=click.Path())

workers = click.option(
    "--workers",
    type=click.IntRange(1, 256),
    metavar="N",
    help="Chunks to move at once. Default: one a core, from 2 to 8.",
)


def executor(command: F) -> F:
    which = click.option(
        "--executor",
        metavar="E",
        help="threads, dask, dask://host:port, spark, spark://host:port or spark:MASTER.",
    )
    staging = click.option(
        "--staging",
        metavar="URL",
        help="Where workers leave rows for the driver, or for each other.",
    )
    return which(staging(command))


def _as_settings(
    context: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for pair in pairs:
        key, sign, value = pair.partition("=")
        group, _, rest = key.partition(".")
        # A column's name may have dots in it.
        *outer, last = [group, *rest.rsplit(".", 1)] if group == "columns" else key.split(".", 2)
        place = found
        for name in outer:
            place = place.setdefault(name, {})
        if not (sign and last and isinstance(place, dict)):
            raise click.BadParameter(
                "write it as KEY=VALUE, such as delimiter=';' or columns.day.type=date"
            )
        earlier = place.get(last)
        place[last] = (
            value
            if earlier is None
            else [*(earlier if isinstance(earlier, list) else [earlier]), value]
        )
    return found


settings = click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_as_settings,
    help="Any table key, such as sheet=2025 or columns.day.format=day_first. Repeat it for a list.",
)


def level_named(name: str) -> Level:
    """It may be meant for other programs too, so one that means nothing here is no error."""
    name = name.strip().lower()
    return cast(Level, name if name in LEVELS else _OTHER_LEVELS.get(name, "info"))


def output(command: F) -> F:
    """The command gets them together, as `out`."""

    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @click.option("--debug", is_flag=True, help="Show tracebacks.")
    @click.option(
        "--log-level",
        type=click.Choice(LEVELS, case_sensitive=False),
        default=lambda: level_named(os.environ.get("LOG_LEVEL", "")),
        help="Default: LOG_LEVEL, or info.",
    )
    @click.option(
        "--log-format",
        type=click.Choice(["text", "json"], case_sensitive=False),
        default="text",
        envvar="TABLEHAUL_LOG_FORMAT",
        help="Default: TABLEHAUL_LOG_FORMAT, or text.",
    )
    @wraps(command)
    def with_output(**options: Any) -> Any:
        out = Output(*(options.pop(field.name) for field in fields(Output)[:-1]))
        return command(out=out, **options)

    return cast(F, with_output)


def _names_in_file(context: click.Context, option: click.Parameter, start: str) -> list[str]:
    """For completion, which must not wait for a database or a secret."""
    from tablehaul.config.outline import read_outline

    with suppress(TablehaulError):
        for file in filter(None, [context.params.get("file"), *context.args][:2]):
            outline = read_outline(Path(file))
            tables = (entry for source in outline.values() for entry in source.entries)
            names = outline if option.name == "sources" else dict.fromkeys(tables)
            return [name for name in names if name.startswith(start) and "*" not in name]
    return []


def filters(command: F) -> F:
    sources = click.option(
        "-s",
        "--source",
        "sources",
        multiple=True,
        metavar="SOURCE",
        help="Only this source.",
        shell_complete=_names_in_file,
    )
    tables = click.option(
        "-t",
        "--table",
        "tables",
        multiple=True,
        metavar="TABLE",
        help="Only this table.",
        shell_complete=_names_in_file,
    )
    return sources(tables(command))


def ranges(command: F) -> F:
    for option in (
        click.option(
            "--column", metavar="COLUMN", help="For --since and --until. Default: the cursor."
        ),
        click.option("--until", metavar="VALUE", help="Only rows below this value."),
        click.option("--since", metavar="VALUE", help="Only rows from this value up."),
    ):
        command = option(command)
    return workers(command)


def refreshes(command: F) -> F:
    rebuild = click.option("--rebuild", is_flag=True, help="Make the table anew, with its grants.")
    refresh = click.option(
        "--full-refresh", is_flag=True, help="Replace the rows, and keep the table."
    )
    return refresh(rebuild(command))


def reloads(command: F) -> F:
    return refreshes(ranges(command))


destination = click.option("--destination", metavar="URL", help="In place of the job's own.")


def any_job(*, looks: bool = True) -> Callable[[F], F]:
    """FILE may be another tool's job. The command gets `file` as a function that reads it."""

    def decorate(command: F) -> F:
        @pipeline_file
        @destination
        @click.option(
            "-c", "--config-diff", "diff", type=click.Path(), help="An Embulk job's diff file."
        )
        @click.option("--dir", "folder", type=click.Path(), help="A Pachyderm job's files.")
        @wraps(command)
        def with_job(
            file: str, destination: str | None, diff: str | None, folder: str | None, **options: Any
        ) -> Any:
            def read() -> Any:
                return tablehaul.load_job(
                    file, destination=destination, diff=diff, folder=folder, looks=looks
                )

            return command(file=read, **options)

        return cast(F, with_job)

    return decorate


verify = click.option("--verify", is_flag=True, help="Then compare each table with its source.")
