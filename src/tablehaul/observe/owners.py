"""Telling a source's owners of failures, recoveries and schema changes: one message for a run."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

from tablehaul.config.model import DestinationSettings, Pipeline
from tablehaul.config.monitoring import channel_of
from tablehaul.engine import events
from tablehaul.engine.results import TableResult
from tablehaul.errors import ConfigError
from tablehaul.observe import channels
from tablehaul.observe.wording import counted, listed, printable

# A source's name, a subject and a body.
Send = Callable[[str, str, str], None]

_MOST_LINES = 40
_LONGEST_LINE = 900
_MOST_TABLES_NAMED = 10


def owner_listeners(pipeline: Pipeline) -> Iterator["OwnerNotices"]:
    """One for each receiver, so that a dead one holds up no other."""
    groups = pipeline.source_of_places()
    place = _place(pipeline.destination)
    chatty = {name for name, source in pipeline.sources.items() if source.notify == "always"}
    mail: dict[str, list[str]] = {}
    others: dict[tuple[str, str], set[str]] = {}
    for name, source in pipeline.sources.items():
        for owner in dict.fromkeys([*pipeline.owners, *source.owners]):
            channel, address = channel_of(owner), owner.get_secret_value()
            if channel == "mail":
                mail.setdefault(name, []).append(address)
            else:
                others.setdefault((channel, address), set()).add(name)
    if mail and pipeline.smtp:
        yield OwnerNotices(
            "e-mail", partial(channels.mail, pipeline.smtp, mail), groups, mail, chatty, place
        )
    for (kind, address), names in others.items():
        send = partial(channels.sns if kind == "sns" else channels.webhook, address)
        yield OwnerNotices(
            "SNS" if kind == "sns" else "webhook", send, groups, names, chatty, place
        )


def _place(destination: DestinationSettings) -> str:
    """It tells one pipeline's notices from another's."""
    try:
        return str(destination.address()) + f", {destination.schema_}" * bool(destination.schema_)
    except ConfigError:
        return "a destination whose URL is wrong"


class OwnerNotices:
    def __init__(
        self,
        channel: str,
        send: Send,
        groups: dict[str, str],
        sources: Collection[str],
        chatty: set[str],
        place: str,
    ) -> None:
        self.title = f"the notice by {channel}"
        self._send, self._groups, self._sources = send, groups, sources
        self._chatty = chatty  # the sources whose successes are news too
        self._place = place

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.KilledRunFound(run_id, tables):
                self._tell(run_id, tables, ())
            case events.RunFinished(result, recovered):
                self._tell(result.run_id, result.tables, recovered)

    def _tell(self, run_id: str, tables: Sequence[TableResult], recovered: Collection[str]) -> None:
        """One source's message failing does not keep the next from being tried."""
        errors = []
        for source in self._sources:
            own = [table for table in tables if self._groups.get(table.source) == source]
            if message := _message(
                source, f"Run {run_id}, into {self._place}", own, recovered, source in self._chatty
            ):
                try:
                    self._send(source, *message)
                except Exception as error:
                    errors.append(error)
        if errors:
            raise errors[0]


def _message(
    source: str, footer: str, tables: list[TableResult], recovered: Collection[str], is_chatty: bool
) -> tuple[str, str] | None:
    by_error: dict[str, list[TableResult]] = {}
    for table in tables:
        if table.status == "failed" or (table.status != "ok" and table.started_at):
            by_error.setdefault(table.error or str(table.exception), []).append(table)
    back = [table for table in tables if table.name in recovered]
    changed = [table for table in tables if table.schema_changes]
    loaded = [table for table in tables if table.status == "ok" and is_chatty]
    lines = [
        *(f"Failed: {_named(some)}: {error}" for error, some in by_error.items()),
        *[f"Recovered: {_named(back)}"] * bool(back),
        *(f"Schema change: {t.name}: {'; '.join(t.schema_changes)}" for t in changed),
        *(f"Loaded: {t.name}: {counted(t.inserted + t.updated, 'row')}" for t in loaded),
    ]
    if not lines:
        return None
    counts = {
        "failed": sum(map(len, by_error.values())),
        "recovered": len(back),
        "changed columns": len(changed),
        "loaded": len(loaded),
    }
    news = ", ".join(f"{counted(n, 'table')} {what}" for what, n in counts.items() if n)
    more = [f"And {len(lines) - _MOST_LINES} more."] * (len(lines) > _MOST_LINES)
    body = [*(line[:_LONGEST_LINE] for line in lines[:_MOST_LINES]), *more, "", footer]
    return " ".join(printable(f"tablehaul: {source}: {news}").split()), printable("\n".join(body))


def _named(tables: list[TableResult]) -> str:
    return listed([table.name for table in tables], _MOST_TABLES_NAMED)
