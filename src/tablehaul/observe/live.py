"""Progress that redraws itself, for terminals."""

from typing import TextIO

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tablehaul.engine import events
from tablehaul.observe.lines import PlainProgress
from tablehaul.observe.wording import printable


class LiveProgress(PlainProgress):
    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self._total = self._finished = 0
        self._live = Live(
            console=Console(file=stream),
            get_renderable=self._render,
            refresh_per_second=5,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start()

    def __call__(self, event: events.Event) -> None:
        if isinstance(event, events.RunStarted):
            self._total = event.tables
        super().__call__(event)

    def _render(self) -> RenderableType:
        grid = Table.grid(padding=(0, 2))
        for name, tally in list(self._tables.items()):
            known = tally.estimated and tally.estimated >= tally.rows and not tally.publishing
            bar = ProgressBar(tally.estimated if known else None, tally.rows, width=16)
            grid.add_row(Text(printable(name)), bar, Text(str(tally)))
        status = f"{self._finished} of {self._total} tables done" if self._total else "connecting"
        grid.add_row(Text(status, style="dim"))
        return grid

    def _report(self, name: str) -> None:
        """The display shows it already."""

    def _finish(self, line: str) -> None:
        self._finished += 1

    def _say(self, line: str) -> None:
        self._live.console.print(Text(printable(line)))

    def close(self) -> None:
        self._live.stop()
