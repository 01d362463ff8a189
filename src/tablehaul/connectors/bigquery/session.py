"""A BigQuery client. Every statement is a job, and nothing lasts from one to the next."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

import pyarrow as pa
from google.api_core import exceptions
from google.auth.credentials import AnonymousCredentials
from google.auth.exceptions import GoogleAuthError, TransportError
from google.cloud import bigquery
from google.oauth2.service_account import Credentials

from tablehaul.config.secrets import remember_password
from tablehaul.config.urls import Address
from tablehaul.connectors.sql.session import Row, Session
from tablehaul.errors import (
    ConfigError,
    ConnectorError,
    TablehaulError,
    TransientError,
)
from tablehaul.schema.names import TableName

_OPTIONS = ("location", "credentials_path", "service_account_key", "endpoint")
_TRANSIENT_REASONS = frozenset(
    {"backendError", "internalError", "rateLimitExceeded", "jobRateLimitExceeded"}
)
_TRANSIENT_WORDS = ("concurrent update", "Could not serialize access")
_RETRY = bigquery.DEFAULT_RETRY.with_timeout(30)


def check_url(address: Address) -> None:
    address.refuse_options_but(_OPTIONS)
    if len(address.hosts) != 1:
        raise ConfigError("write it as bigquery://project/dataset")


class BigquerySession(Session):
    driver_errors = (exceptions.GoogleAPIError, GoogleAuthError, OSError)

    def __init__(self, address: Address) -> None:
        super().__init__()
        endpoint = address.options.get("endpoint")
        with self.translating():
            self._client: Any = bigquery.Client(
                address.hosts[0][0],
                _credentials(address),
                client_options={"api_endpoint": endpoint} if endpoint else None,
            )
        self._job: Any = None
        self._new_location = address.options.get("location")
        self._locations: dict[TableName, str] = {}

    def _location(self, home: TableName) -> str:
        if home not in self._locations:
            dataset = self._client.get_dataset(self._dataset(home), retry=_RETRY)
            self._locations[home] = dataset.location
        return self._locations[home]

    def _result(self, sql: str, location: str | None = None) -> Any:
        config = bigquery.QueryJobConfig(use_legacy_sql=False, labels={"tool": "tablehaul"})
        self._job = self._client.query(sql, config, location=location, retry=_RETRY)
        return self._job.result()

    def _execute(self, sql: str) -> int:
        self._result(sql)
        return int(self._job.num_dml_affected_rows or 0)

    def _query(self, sql: str) -> list[Row]:
        return [row.values() for row in self._result(sql)]

    def commit(self, script: str, home: TableName) -> Row:
        """It runs to its end on the server, whatever becomes of this process."""
        with self._shield, self.translating():
            # BigQuery works out the location of a single statement, but not of every script.
            [row] = self._result(script, self._location(home))
        return tuple(row.values())

    def stream(self, sql: str) -> Iterator[Sequence[pa.Array]]:
        with self.translating():
            result, rows = self._result(sql), 0
            for batch in result.to_arrow_iterable():
                rows += batch.num_rows
                if batch.num_rows:
                    yield batch.columns
        if rows != result.total_rows:
            raise TransientError(f"BigQuery has {result.total_rows:,} rows but {rows:,} arrived")

    def _dataset(self, name: TableName) -> Any:
        return bigquery.DatasetReference(name.database or self._client.project, str(name.schema))

    def has_dataset(self, home: TableName) -> bool:
        with self.translating():
            try:
                return bool(self._client.get_dataset(self._dataset(home), retry=_RETRY))
            except exceptions.NotFound:
                return False

    def create_dataset(self, home: TableName) -> None:
        dataset = bigquery.Dataset(self._dataset(home))
        dataset.location = self._new_location
        with self.translating():
            self._client.create_dataset(dataset, exists_ok=True)

    def table(self, name: TableName) -> Any:
        with self.translating():
            try:
                return self._client.get_table(self._dataset(name).table(name.name), retry=_RETRY)
            except exceptions.NotFound:
                return None

    def has_policies(self, name: TableName) -> bool:
        if (table := self.table(name)) is None:
            return False
        fields = [field.to_api_repr() for field in table.schema]
        if any(f.get("policyTags", {}).get("names") or f.get("dataPolicies") for f in fields):
            return True
        with self.translating():
            # The client has no method for this part of the API.
            found = self._client._connection.api_request("GET", f"{table.path}/rowAccessPolicies")
        return bool(found.get("rowAccessPolicies"))

    def table_names(self, home: TableName) -> list[str]:
        with self.translating():
            try:
                return [
                    t.table_id
                    for t in self._client.list_tables(
                        self._dataset(home), page_size=1000, retry=_RETRY
                    )
                ]
            except exceptions.NotFound:
                return []

    def load(self, file: IO[bytes], table: TableName, columns: Sequence[tuple[str, str]]) -> None:
        """Without `columns`, local times would be taken for instants."""
        config = bigquery.LoadJobConfig(
            source_format="PARQUET",
            write_disposition="WRITE_APPEND",
            create_disposition="CREATE_NEVER",
            schema=[_field(*column) for column in columns],
            # Otherwise a column with a blank or a dash in its name can arrive as NULL.
            column_name_character_map="STRICT",
            decimal_target_types=["NUMERIC", "BIGNUMERIC"],
            labels={"tool": "tablehaul"},
        )
        with self.translating():
            destination = self._dataset(table).table(table.name)
            self._job = self._client.load_table_from_file(
                file,
                destination,
                rewind=True,
                location=self._location(table.home),
                job_config=config,
            )
            self._job.result()

    def _interrupt(self) -> None:
        if self._job is not None:
            self._job.cancel(retry=None, timeout=2)

    def _close(self) -> None:
        self._client.close()

    def translate(self, error: Exception) -> TablehaulError:
        details = [each for each in getattr(error, "errors", None) or () if isinstance(each, dict)]
        message = details[0].get("message") if details else getattr(error, "message", None)
        text = f"BigQuery: {' '.join(str(message or error).split())}"
        passing = (
            OSError,
            TransportError,
            exceptions.RetryError,
            exceptions.ServerError,
            exceptions.TooManyRequests,
        )
        is_passing = (
            isinstance(error, passing)
            or any(each.get("reason") in _TRANSIENT_REASONS for each in details)
            or any(word in text for word in _TRANSIENT_WORDS)
        )
        return TransientError(text) if is_passing else ConnectorError(text)


def _field(name: str, declared: str) -> Any:
    sizes = zip(
        ("precision", "scale"), map(int, re.findall(r"(?<=[(,])\d+", declared)), strict=False
    )
    options: dict[str, Any] = dict(sizes)
    return bigquery.SchemaField(name, declared.partition("(")[0], **options)


def _credentials(address: Address) -> Any:
    """None means Google's default credentials, which are never sent without TLS."""
    options = address.options
    if options.get("endpoint", "").startswith("http:"):
        return AnonymousCredentials()
    if not options.keys() & {"service_account_key", "credentials_path"}:
        return None
    try:
        key = json.loads(
            options.get("service_account_key")
            or address.file_option("credentials_path").read_bytes()
        )
        remember_password(key["private_key"])
        return Credentials.from_service_account_info(key)
    except OSError as error:
        raise ConfigError(f"{error.filename}: {error.strerror}") from None
    except (ValueError, KeyError, TypeError):
        raise ConfigError(f"{address}: that is not a service account's JSON key") from None
