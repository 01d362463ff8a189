"""Choosing what to read from any kind of source, and choosing anew when a load asks for it."""

from dataclasses import replace

from tablehaul.connectors.protocols import DatabaseSource
from tablehaul.connectors.state import Existing
from tablehaul.engine.reading import Reading, Rereading
from tablehaul.engine.route import Route
from tablehaul.engine.rows import choose_rows
from tablehaul.engine.run import Run
from tablehaul.errors import FilesDiffer, ReadAgain, SampleMisled


def choose_reading(run: Run, route: Route, existing: Existing, again: Rereading) -> Reading:
    if isinstance(route.source, DatabaseSource):
        return choose_rows(run, route, route.source, existing, again)
    from tablehaul.engine.records import choose_records  # it imports the formats

    return choose_records(run, route, existing, again)


def rereading(earlier: Rereading, signal: ReadAgain) -> Rereading:
    if isinstance(signal, FilesDiffer):
        return replace(earlier, most_files=signal.args[0])
    if isinstance(signal, SampleMisled):
        return replace(earlier, is_thorough=True)
    return replace(earlier, whole_because=str(signal))
