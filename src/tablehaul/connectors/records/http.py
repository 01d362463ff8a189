"""An HTTP API as a source, page by page."""

import base64
import re
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime
from email.utils import parsedate_to_datetime
from typing import IO

import httpx

from tablehaul.config.http import HttpSettings
from tablehaul.config.secrets import (
    is_like_a_key,
    names_a_secret,
    redact,
    remember_keys_in,
    remember_password,
)
from tablehaul.config.tables import TableSettings
from tablehaul.connectors.messages import Catalog
from tablehaul.connectors.records.overlap import Overlap
from tablehaul.connectors.records.paging import Pages, doubted_page, first_url, is_scroll
from tablehaul.connectors.records.parts import Part
from tablehaul.connectors.records.replies import document_in, has_left_out_records, refuse_failure
from tablehaul.connectors.records.streams import Since, Streams
from tablehaul.connectors.records.unpacking import blaming, contents
from tablehaul.errors import (
    CancelledError,
    ConfigError,
    ConnectorError,
    DataError,
    TransientError,
    file_errors,
)
from tablehaul.formats.base import Input
from tablehaul.formats.compression import refuse_expansion
from tablehaul.formats.naming import ColumnNames
from tablehaul.formats.registry import split_extension
from tablehaul.schema.names import TableName
from tablehaul.schema.tables import Listing

_ATTEMPTS = 6
_LONGEST_BLANK = 100
_MOST_REDIRECTS = 10
_LONGEST_WAIT_SECONDS = 3600
_PASSING = (408, 429, 500, 502, 503, 504)
# Some APIs answer 500 for a page that they lack.
_ATTEMPTS_IF_ABSENT = 3


class _Refused(ConnectorError):
    """Asking again would not help."""


class Http(Streams):
    engine = "http"

    def catalog(self) -> Catalog:
        last = (self.address.database or "").rstrip("/").rpartition("/")[2]
        stem, format = split_extension(last)
        may_be_a_key = "***" in redact(f"/{last}") and not (format and not is_like_a_key(stem))
        name = stem if stem and not may_be_a_key else "records"
        return Catalog(
            "main", (Listing(TableName(name, "main"), "table", 0),), frozenset(), only_table=name
        )

    def _first_url(self, settings: TableSettings, since: Since) -> httpx.URL:
        http, address = settings.http, self.address
        [(host, port)] = address.hosts
        path, _, query = (settings.path or "").partition("?")
        path = (
            "/".join([(address.database or "").rstrip("/"), path.lstrip("/")])
            if path
            else address.database or ""
        )
        params = httpx.QueryParams(address.query).merge(httpx.QueryParams(query)).merge(http.params)
        remember_keys_in(path, params.values())
        start = http.start if since is None else _spelled(since, http.cursor_format)
        if http.cursor_param and start is not None:
            params = params.set(http.cursor_param, http.cursor_value.replace("{cursor}", start))
        today = datetime.now(UTC).date().isoformat()
        pairs = tuple(
            (name, today if value == "{today}" else value) for name, value in params.multi_items()
        )
        for name, value in pairs:
            if names_a_secret(name):
                remember_password(value)
        return httpx.URL(
            scheme=address.engine, host=host, port=port, path="/" + path.lstrip("/"), params=pairs
        )

    def _login(self, http: HttpSettings) -> dict[str, str]:
        headers = {name: value.get_secret_value() for name, value in http.headers.items()}
        if http.token:
            headers["Authorization"] = f"Bearer {http.token.get_secret_value().strip()}"
        elif user := http.user or self.address.user:
            password = http.password.get_secret_value() if http.password else self.address.password
            remember_password(password or user)
            login = f"{user}:{password or ''}"
            headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
        for name, value in headers.items():
            if not (name + value).isascii() or not (name + value).isprintable():
                raise ConfigError(f"the header {name!r} can hold only printable ASCII")
            if name.lower() not in ("accept", "content-type", "user-agent"):
                remember_password(value.rpartition(" ")[2])
        return headers

    def parts(
        self, table: str, settings: TableSettings, since: Since, names: ColumnNames
    ) -> Iterator[Part]:
        http = settings.http
        first = self._first_url(settings, since)
        start = first_url(http, first)
        url: httpx.URL | None = start
        shown = redact(first.path)
        asked: list[tuple[httpx.URL, str]] = []  # with their names

        def parts_in(response: httpx.Response, body: IO[bytes], label: str) -> Iterator[Part]:
            if has_left_out_records(body, settings.records):
                return
            page = Input(first.path, body, settings, names)
            for part in _page_parts(page, label, response, settings.format):
                yield Part(part.records(), part.input)

        def read_again(back: int) -> list[Part]:
            earlier, label = asked[-1 - back]
            with self._page(client, earlier, first, settings) as reply:
                return list(parts_in(*reply, label))

        def records_if_any(doubted: httpx.URL) -> list[Part]:
            try:
                with self._page(client, doubted, first, settings, may_be_absent=True) as reply:
                    parts = list(parts_in(*reply, shown))
                    refuse_failure(document_in(reply[1]), settings.records)
                    return parts
            except (_Refused, DataError):
                return []

        pages, overlap = Pages(http, start), Overlap(settings, read_again)
        with httpx.Client(timeout=http.timeout, headers={"User-Agent": "tablehaul"}) as client:
            while url is not None:
                is_later = bool(asked)
                name = f"{shown}, page {len(asked) + 1}"
                asked.append((url, name))
                with (
                    self._page(client, url, first, settings, is_later=is_later) as (response, body),
                    blaming(name),
                ):
                    count, held, is_bare = 0, [], False
                    label = name if http.paging != "none" else shown
                    for part in parts_in(response, body, label):
                        records = part.records()
                        count += len(records.numbers) + len(records.malformed)
                        is_bare = bool(count) and part.input.found.get("records", "/") == "/"
                        if pages.counts_places:
                            held.append(part)
                        else:
                            yield part
                    document = document_in(body)
                    if is_bare and not (settings.records or http.next or http.total):
                        document = None  # its keys are columns
                    refuse_failure(document, settings.records)
                    if pages.counts_places:
                        yield from overlap.rest_of(held)
                    following = pages.after(url, response, document, count, overlap)
                    if following and _origin(following) != _origin(first):
                        raise DataError(
                            f"its next page is at {following.host}, where the login is not sent"
                        )
                    url = following
            yield from overlap.stragglers()
            doubted = doubted_page(http, start, is_empty=overlap.is_empty)
            missed = overlap.missed_in(records_if_any(doubted) if doubted else [])
            # An API that takes 0 for 1 may have new records there.
            if doubted and missed and missed - overlap.missed_in(records_if_any(start)):
                page = doubted.params[str(http.page_param)]
                # Another attempt settles it, if they have only just come.
                raise TransientError(
                    f"{shown}: page {page} has records that were not read. If the API counts from "
                    f"{page}, set `params: {{{http.page_param}: {page}}}`; if not, "
                    "`recheck: false`."
                )

    @contextmanager
    def _page(
        self,
        client: httpx.Client,
        url: httpx.URL,
        first: httpx.URL,
        settings: TableSettings,
        *,
        is_later: bool = False,
        may_be_absent: bool = False,
    ) -> Iterator[tuple[httpx.Response, IO[bytes]]]:
        attempt = redirects = 0
        with tempfile.TemporaryFile() as body:
            while True:
                login = self._login(settings.http) if _origin(url) == _origin(first) else {}
                response, trouble = None, ""
                try:
                    with client.stream("GET", url, headers=login) as response:
                        self._download(response, body, settings.max_expansion)
                except httpx.HTTPError as error:
                    response, trouble = None, f"{type(error).__name__}: {error}"
                if response is not None and response.is_success:
                    # An empty body would end the listing, so it is believed only the second time.
                    if is_later and not (attempt or is_scroll(url)) and _is_blank(response, body):
                        attempt += 1
                        continue
                    yield response, body
                    return
                if (
                    response is not None
                    and response.has_redirect_location
                    and redirects < _MOST_REDIRECTS
                ):
                    url, redirects = url.join(response.headers["Location"]), redirects + 1
                    continue
                if response is not None:
                    trouble = f"{response.status_code} {response.reason_phrase}"
                    if (
                        is_later
                        and settings.http.paging == "page"
                        and response.status_code in (400, 404)
                    ):
                        trouble += " (if this is past the last page, set `total`)"
                message = f"{first.host}{first.path}: {trouble}"
                status = response.status_code if response is not None else None
                is_absent = may_be_absent and status == 500 and attempt + 1 >= _ATTEMPTS_IF_ABSENT
                if "CERTIFICATE" in trouble or status not in (None, *_PASSING) or is_absent:
                    raise _Refused(
                        f"{message}. {' '.join(body.read(300).decode(errors='replace').split())}"
                    )
                if is_scroll(url) and status != 429:
                    raise TransientError(f"{message}, and its scroll may have moved on.")
                attempt, pause = attempt + 1, _asked_pause(response)
                if pause and pause > _LONGEST_WAIT_SECONDS:
                    raise ConnectorError(f"{message}, and it asks for a wait of {pause:,.0f} s")
                if attempt >= (_ATTEMPTS if pause is None else 10 * _ATTEMPTS):
                    raise ConnectorError(f"{message}, and trying again did not help")
                pause = 0.25 * 2**attempt if pause is None else pause
                self.context.notify(f"{message}; trying again in {pause:g} s")
                if self.interrupted.wait(pause):
                    raise CancelledError

    def _download(self, response: httpx.Response, body: IO[bytes], most_expansion: int) -> None:
        body.seek(0)
        body.truncate()
        for block in response.iter_bytes():
            if self.interrupted.is_set():
                raise CancelledError
            with file_errors(tempfile.gettempdir()):
                body.write(block)
            refuse_expansion(body.tell(), response.num_bytes_downloaded, most_expansion)
        body.seek(0)


def _page_parts(
    body: Input, label: str, response: httpx.Response, format: str | None
) -> Iterator[Part]:
    """A server may answer 200 with a login page, or with an error."""
    media = response.headers.get("Content-Type", "")
    for content, reader in contents(body, format):
        is_page = re.match(rb"(?i)\s*<(!doctype )?html", content.head())
        is_any_text = (
            content.found["format"] == "csv"
            and content.head().strip()
            and not (format or "csv" in media or split_extension(content.name)[1])
        )
        if is_page or is_any_text:
            raise DataError(f"it is {media or 'text'}, not records; if it is those, set `format`")
        page = replace(content, name=label)
        for piece in reader.read(page):
            if page.found.get("records") == "/" and "ndjson" not in media:
                raise DataError(
                    "it is one object, and no list in it is surely the records; say where they "
                    "are with `records`, such as /items, or set `format: jsonl`"
                )
            yield Part(piece, page)


def _is_blank(response: httpx.Response, body: IO[bytes]) -> bool:
    start = body.read(_LONGEST_BLANK)
    body.seek(0)
    return response.status_code != httpx.codes.NO_CONTENT and start.strip() in (b"", b"{}")


def _origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


def _spelled(since: Since, format: str | None) -> str:
    if not isinstance(since, date):
        return str(since)
    if format in ("%s", "%Q"):
        moment = (
            since if isinstance(since, datetime) else datetime(since.year, since.month, since.day)
        )
        return str(
            int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
            * (1000 if format == "%Q" else 1)
        )
    return since.strftime(format) if format else since.isoformat()


def _asked_pause(response: httpx.Response | None) -> float | None:
    text = response.headers.get("Retry-After", "").strip() if response is not None else ""
    if text.replace(".", "", 1).isdecimal():
        return float(text)
    try:
        return max(0, round(parsedate_to_datetime(text).timestamp() - time.time() + 0.5))
    except ValueError:
        return None
