"""Logging in to an Iceberg catalog, or keeping one beside the tables."""

import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from pyiceberg.catalog import Catalog, load_catalog

from tablehaul.connectors.lake.tables import translating
from tablehaul.connectors.protocols import Context
from tablehaul.connectors.waiting import wait_for_other_run
from tablehaul.errors import ConfigError
from tablehaul.schema.names import OWN_PREFIX
from tablehaul.storage.base import Storage, within

_S3_PROPERTIES = {
    "endpoint": "s3.endpoint",
    "region": "s3.region",
    "access_key_id": "s3.access-key-id",
    "secret_access_key": "s3.secret-access-key",
    "session_token": "s3.session-token",
}


class LazyCatalog:
    """Opened at first use, and once for all tables."""

    def __init__(self, storage: Storage, root: str, context: Context, stop: threading.Event):
        self._storage, self._context, self._stop = storage, context, stop
        self._lock = threading.Lock()
        self._opened: Catalog | None = None
        self.own_file = None if context.catalog else within(root, OWN_PREFIX, "catalog.db")
        if self.own_file and not storage.has_locks:
            raise ConfigError("Iceberg tables in an object store need the destination's `catalog`")

    def login(self) -> dict[str, str]:
        """Asked for anew each time, since temporary keys run out."""
        login = self._storage.login()
        known = {new: login[old] for old, new in _S3_PROPERTIES.items() if old in login}
        return known | dict(self._context.catalog)

    def open(self) -> Catalog:
        with self._lock, translating("the Iceberg catalog"):
            if self._opened is None and self.own_file:
                self._opened = self._open_own(self.own_file)
            elif self._opened is None:
                properties = self.login()
                self._opened = load_catalog(properties.pop("name", "default"), **properties)
            return self._opened

    def _open_own(self, path: str) -> Catalog:
        from pyiceberg.catalog.memory import InMemoryCatalog
        from pyiceberg.catalog.sql import SqlCatalog

        if self._context.read_only and self._storage.entry(path) is None:
            return InMemoryCatalog("default")
        wait = partial(wait_for_other_run, path, context=self._context, interrupted=self._stop)
        # Two runs would both find its tables missing.
        with self._storage.lock(f"{path}.lock", wait):
            return SqlCatalog(
                "default", uri=f"sqlite:///{path}?timeout={self._context.lock_timeout}"
            )

    def may_have_a_table_in(self, folder: str) -> bool:
        """Under any name. Every table is looked at, so this is for a rare doubt."""
        catalog = self.open()
        with suppress(Exception):
            namespaces = catalog.list_namespaces()
            for namespace in namespaces:
                for name in catalog.list_tables(namespace):
                    location = catalog.load_table(name).location()
                    if Path(location).parts[-2:] == Path(folder).parts[-2:]:
                        return True
                namespaces += set(catalog.list_namespaces(namespace)) - set(namespaces)
            return False
        return True

    def close(self) -> None:
        if self._opened:
            self._opened.close()
