"""The process of the command line: setting it up, and ending it."""

import gc
import io
import os
import sys
from contextlib import suppress
from typing import NoReturn


def main() -> NoReturn:
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    # Starting up makes many objects and little garbage; looking for it takes a tenth of the time.
    gc.set_threshold(250_000)
    # Else pydantic reads the metadata of every installed package.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # Arrow's own allocator clears huge pages for each thread, and holds a third more memory.
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
    # Arrow and DuckDB have many thousands of symbols, and a run calls few of them.
    sys.setdlopenflags(os.RTLD_LAZY)
    status = _run_command()
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    # All is committed and closed. A normal exit would wait for a thread that hangs on a dead host.
    os._exit(status)


def _run_command() -> int:
    import click

    from tablehaul.cli.commands import commands
    from tablehaul.cli.running import say
    from tablehaul.config.secrets import redact

    try:
        return int(commands.main(prog_name="tablehaul", standalone_mode=False) or 0)
    except click.ClickException as error:
        # Click repeats the arguments that it did not expect, URLs among them.
        message = io.StringIO()
        error.show(message)
        say(redact(message.getvalue().rstrip()), err=True)
        return error.exit_code
    except click.Abort:
        return 130
    except SystemExit as stop:
        return int(stop.code or 0)
