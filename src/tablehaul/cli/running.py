"""What every command does around its work: signals, the log, errors and the exit status."""

import json
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, TextIO

import click

from tablehaul.config.secrets import describe_error, redact
from tablehaul.engine import events
from tablehaul.engine.results import Result
from tablehaul.errors import ConfigError
from tablehaul.frozen import frozen
from tablehaul.observe.logs import JsonLog, Log, TextLog
from tablehaul.observe.wording import printable

if TYPE_CHECKING:
    from types import FrameType

FAILED, WRONG_CALL = 1, 2
_AFTER_SIGNAL = 128


def say(text: str, *, err: bool = False) -> None:
    click.echo(printable(text), err=err)


@frozen
class Output:
    """The flags that every command takes."""

    as_json: bool
    debug: bool
    log_level: events.Level
    log_format: str
    stream: TextIO | None = None  # for a run's log, in place of stderr

    def log(self, *, is_live: bool = False) -> Log:
        stream = self.stream if is_live and self.stream else sys.stderr
        if self.log_format == "json":
            return JsonLog(stream, self.log_level)
        if is_live and stream.isatty() and os.environ.get("TERM") != "dumb":
            from tablehaul.observe.live import LiveProgress

            return LiveProgress(sys.stderr, self.log_level)
        return TextLog(stream, self.log_level)

    def notices(self) -> events.Listener:
        log = self.log()
        return lambda event: log(event) if isinstance(event, events.Notice) else None

    def trace(self, error: Exception) -> None:
        if self.debug:
            self.log().entry(
                "error", "traceback", redact("".join(traceback.format_exception(error)))
            )

    def print_text(self, text: str) -> None:
        click.echo(
            json.dumps({"ok": True, "text": text}) if self.as_json else text, nl=self.as_json
        )

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.trace(error)
            for line in describe_error(error).splitlines():
                self.log().entry("error", "error", f"error: {line}")
            if self.as_json:
                click.echo(json.dumps({"ok": False, "error": describe_error(error), "tables": []}))
            sys.exit(WRONG_CALL if isinstance(error, ConfigError) else FAILED)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """Click gives () for an option that may be repeated and was left out."""
    return {name: None if value == () else value for name, value in options.items()}


def _redacted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _redacted(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_redacted, value))
    return redact(value) if isinstance(value, str) else value


def perform(
    command: Callable[..., Result],
    report: Callable[[Result], Iterable[str]],
    *arguments: Any,
    out: Output,
    shows_progress: bool = False,
    **options: Any,
) -> NoReturn:
    cancel = threading.Event()
    signals: list[int] = []

    def stop(number: int, frame: "FrameType | None") -> None:
        if signals and number == signal.SIGINT:
            # Safe at any point: what was not committed is cleared by the next run.
            os.write(2, b"\x1b[?25h\n" if sys.stderr.isatty() else b"")
            os._exit(_AFTER_SIGNAL + number)
        signals.append(number)
        cancel.set()

    signal.signal(signal.SIGINT, stop)
    signal.signal(signal.SIGTERM, stop)
    with out.reporting_errors(), closing(out.log(is_live=shows_progress)) as log:
        listener = log if shows_progress else out.notices()
        result = command(*arguments, listeners=[listener], cancel=cancel, **given(options))
    is_piped = result.is_on_stdout
    errors = [t.exception for t in result.tables if t.status == "failed" and t.exception]
    for error in dict.fromkeys(errors):
        out.trace(error)
    is_plan = any(table.plan for table in result.tables)
    if out.as_json:
        click.echo(
            json.dumps(_redacted(result.to_json()) if is_plan else result.to_json()), err=is_piped
        )
    is_logged = out.log_format == "json" and shows_progress
    for line in report(result):
        # Errors belong in the log, wherever the result goes.
        if line.startswith("error: "):
            if not is_logged:
                out.log().entry("error", "error", line)
        elif not (out.as_json or (is_piped and is_logged)):
            say(redact(line) if is_plan else line, err=is_piped)
    if result.cancelled:
        sys.exit(_AFTER_SIGNAL + signals[0])
    if errors and all(isinstance(error, ConfigError) for error in errors):
        sys.exit(WRONG_CALL)
    sys.exit(0 if result.ok else FAILED)
