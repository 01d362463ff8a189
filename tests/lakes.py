"""Delta Lake and Iceberg tables, as their own libraries see them."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pyarrow as pa

from tablehaul.testing.stores import Store


class LakeStore(Store):
    lacks = frozenset({"infinite date"})

    def __init__(self, path):
        self.path = path
        self.url = f"{self.format}+{path.as_uri()}"

    def tables(self):
        staged = [f"_tablehaul_stage_{p.name}" for p in self.path.glob("**/_tablehaul/staging/*")]
        return [path.parent.name for path in self.folder("").glob(f"*/{self.log}")] + staged

    def name_for(self, table):
        if self.folder(table).exists():
            return table
        cleaned = "".join("_" if c in "/\\%#?[]^|" else c for c in table)
        [name] = [name for name in self.tables() if name.startswith(cleaned)]
        return name

    def read(self, table):
        content = self.arrow(table)
        rows = zip(*(column.to_pylist() for column in content.columns), strict=True)
        return content.column_names, list(rows)

    def stored_files(self, table):
        return {path.name for path in self.folder(table).rglob("part-*.parquet")}


class DeltaStore(LakeStore):
    format, log = "delta", "_delta_log"

    def folder(self, table):
        return self.path / table

    def open(self, table):
        from deltalake import DeltaTable

        return DeltaTable(self.folder(table))

    def arrow(self, table):
        return pa.table(self.open(table).scan())

    def live_files(self, table):
        return {uri.rpartition("/")[2] for uri in self.open(table).file_uris()}

    def delete(self, table, condition):
        self.open(table).delete(condition)

    def maintain(self, table):
        """Compacts, and forgets all that is past."""
        self.open(table).alter.set_table_properties(
            {"delta.logRetentionDuration": "interval 0 seconds"}
        )
        self.open(table).optimize.compact()
        self.open(table).create_checkpoint()
        self.open(table).cleanup_metadata()
        self.open(table).vacuum(0, dry_run=False, enforce_retention_duration=False, full=True)

    def overwrite(self, table, rows):
        from deltalake import write_deltalake

        write_deltalake(self.folder(table), rows, mode="overwrite")

    def roll_back(self, table):
        self.open(table).restore(0)


class IcebergStore(LakeStore):
    format, log = "iceberg", "metadata"

    def folder(self, table):
        return self.path / "default" / table

    def catalog(self):
        from pyiceberg.catalog.sql import SqlCatalog

        return SqlCatalog("default", uri=f"sqlite:///{self.path}/_tablehaul/catalog.db")

    def tables(self):
        """A run that is killed may have made a table's folder, and not yet its entry."""
        has_catalog = (self.path / "_tablehaul/catalog.db").exists()
        return [
            name
            for name in super().tables()
            if name.startswith("_tablehaul")
            or not has_catalog
            or self.catalog().table_exists(("default", name))
        ]

    def open(self, table):
        return self.catalog().load_table(("default", table))

    def arrow(self, table):
        return self.open(table).scan().to_arrow()

    def live_files(self, table):
        return {t.file.file_path.rpartition("/")[2] for t in self.open(table).scan().plan_files()}

    def delete(self, table, condition):
        self.open(table).delete(condition)

    def overwrite(self, table, rows):
        self.open(table).overwrite(rows)

    def maintain(self, table):
        self.overwrite(table, self.arrow(table))
        opened = self.open(table)
        past = [s.snapshot_id for s in opened.snapshots() if s != opened.current_snapshot()]
        opened.maintenance.expire_snapshots().by_ids(past).commit()

    def roll_back(self, table):
        opened = self.open(table)
        opened.manage_snapshots().rollback_to_snapshot(opened.snapshots()[0].snapshot_id).commit()


@contextmanager
def rest_catalog(folder, properties):
    """A mock of the calls of Iceberg's REST catalog that a load makes, over a SQL catalog."""
    from pyiceberg import exceptions
    from pyiceberg.catalog.rest import CreateTableRequest
    from pyiceberg.catalog.sql import SqlCatalog
    from pyiceberg.table import CommitTableRequest

    catalog = SqlCatalog("rest", uri=f"sqlite:///{folder}/rest.db", **properties)

    def described(table):
        metadata = json.loads(table.metadata.model_dump_json())
        return {"metadata-location": table.metadata_location, "metadata": metadata}

    def answer(method, path, body):
        match method, path:
            case "GET", ["config"]:
                return {"defaults": {}, "overrides": {}}
            case "POST", ["namespaces"]:
                catalog.create_namespace_if_not_exists(tuple(json.loads(body)["namespace"]))
                return json.loads(body)
            case "GET", ["namespaces", namespace, "tables"]:
                names = catalog.list_tables(namespace)
                return {"identifiers": [{"namespace": [ns], "name": name} for ns, name in names]}
            case "GET", ["namespaces", namespace, "tables", name]:
                return described(catalog.load_table((namespace, name)))
            case "POST", ["namespaces", namespace, "tables"]:
                asked = json.loads(body)
                asked = CreateTableRequest.model_validate({"write-order": None, **asked})
                assert asked.stage_create
                name, spec = (namespace, asked.name), asked.partition_spec
                staged = catalog._create_staged_table(
                    name, asked.table_schema, asked.location, spec
                )
                return described(staged)
            case "POST", ["namespaces", namespace, "tables", name]:
                asked = CommitTableRequest.model_validate_json(body)
                table = SimpleNamespace(name=lambda: (namespace, name))
                return described(catalog.commit_table(table, asked.requirements, asked.updates))

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            try:
                status, reply = (
                    200,
                    answer(self.command, self.path.split("?")[0].split("/")[2:], body),
                )
            except (exceptions.NoSuchTableError, exceptions.NoSuchNamespaceError) as error:
                status, reply = 404, {"error": {"message": str(error), "type": "", "code": 404}}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(reply).encode())

        do_POST = do_GET

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()
