"""What a job needs of AWS, read from its config with no variable, secret or connection."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tablehaul import compat
from tablehaul.compat.glue import translating as glue
from tablehaul.compat.sections import Findings, read_section
from tablehaul.compat.translation import Asked
from tablehaul.config.document import read_document, read_limited
from tablehaul.config.outline import read_outline
from tablehaul.config.references import escape
from tablehaul.config.secrets import SECRET_OPTION, names_a_secret
from tablehaul.config.urls import Url
from tablehaul.engine.templates import read_query
from tablehaul.errors import ConfigError
from tablehaul.frozen import frozen

_REFERENCE = re.compile(r"\$\$\{|\$\{(?:(\w+)|(file|aws|airflow):([^}#]+)[^}]*)\}")
_WITH_DEFAULT = re.compile(r"(?<!\$)\$\{\w+:-([^}]*)\}")
_OWN_SCHEMES = r"(postgres(ql)?|mysql|mariadb|s3a?|gc?s|az|abfss?|https?)(\+|$)"
_FILE_OPTION = re.compile(
    r"(?i)(?:^|[?&])(ssl_?(?:rootcert|cert|key|ca)|\w+_file|\w+_path|known_hosts)=(?!system\b)"
)
_S3 = re.compile(r"s3a?://([\w.-]+)(?![\w.$-])/?([^?*$&\s]*)([*$]?)")
_EXTRAS = ("bigquery", "delta", "iceberg", "mssql", "redshift", "snowflake", "sqlalchemy")


@frozen
class Size:
    worker_no: int | None = None
    worker_type: str | None = None


@dataclass
class Needs:
    name: str
    config: bytes  # as the job reads it
    is_glue_extract: bool
    # By source, what one job each loads: a table, a wildcard or an atomic source.
    units: dict[str, list[str]]
    sizes: dict[str, Size] = field(default_factory=dict)  # of units
    job_type: str | None = None
    script_name: str = "tablehaul_job.py"
    arguments: dict[str, str] = field(default_factory=dict)
    mail_owners: list[str] = field(default_factory=list)
    topics: list[str] = field(default_factory=list)
    secrets: list[str] = field(default_factory=list)  # names or ARNs
    variables: list[str] = field(default_factory=list)  # fields of `variables_secret`
    # Buckets, each with a prefix.
    reads: list[tuple[str, str]] = field(default_factory=list)
    writes: list[tuple[str, str]] = field(default_factory=list)
    extras: list[str] = field(default_factory=lambda: ["cloud"])
    prefix: str = ""  # of a Glue-extract config's files in their bucket

    @property
    def variables_secret(self) -> str:
        return f"tablehaul/{self.name}/variables"


def read_needs(file: Path) -> Needs:
    tool = compat.recognise(file)
    if tool not in (None, "glue-extract"):
        raise ConfigError(f"{file} is a job of {tool}; `tablehaul convert` it first")
    return _of_glue_extract(file) if tool else _of_pipeline(file)


def _of_glue_extract(file: Path) -> Needs:
    _ = glue.translate(file, Asked(looks=False))
    root = read_section(file, Findings())
    name, extract = root.required("source_name"), root.section("extract")
    defaults = extract.section("default_arguments")
    database = extract.over({k: v for k, v in defaults.data.items() if k.startswith("db_")})
    listed = (extract if extract.raw("tables") else root).by_name("tables")
    tables = {key: table.over(defaults.data) for key, table in listed.items()}
    arguments = extract.section("arguments")
    return Needs(
        name,
        read_limited(file),
        True,
        {name: list(tables)},
        {key: Size(t.number("worker_no"), t.text("worker_type")) for key, t in tables.items()},
        (extract.text("job_type") or "glue").lower(),
        extract.text("script_name") or Needs.script_name,
        {key: arguments.text(key) or "" for key in arguments.data},
        root.names("source_owners"),
        secrets=[database.required("db_secret")],
        prefix=f"{name}/{database.required('db_name')}",
    )


def _of_pipeline(file: Path) -> Needs:
    outline, data = read_outline(file), read_document(file).data
    units = {
        name: [name] if source.is_atomic else [f"{name}.{entry}" for entry in source.entries]
        for name, source in outline.items()
    }
    needs = Needs(re.sub(r"[^\w-]", "-", file.stem, flags=re.ASCII), b"", False, units)
    if "destination" not in data:
        raise ConfigError(f"{file}: `destination` is missing")
    data["sources"] = {name: data["sources"][name] for name in outline}
    data = _for_aws(data, (), needs, file.absolute().parent)
    for path, written in _texts(data, ()):
        text = _WITH_DEFAULT.sub(r"\1", written)
        places = [
            (bucket, key.rpartition("/")[0] if cut else key)
            for bucket, key, cut in _S3.findall(text)
        ]
        is_written = path[0] != "sources" or "staging" in path or "staging=" in text
        (needs.writes if is_written else needs.reads).extend(places)
        if "owners" in path and text.startswith("arn:"):
            needs.topics.append(text)
        elif "owners" in path and re.fullmatch(r"[^:$\s]+@[^:$\s]+", text):
            needs.mail_owners.append(text)
        if _is_url(path) or path[-1] in ("engine", "format"):
            scheme = text.partition(":")[0].replace("sqlserver", "mssql")
            needs.extras += [e for e in _EXTRAS if e in scheme or scheme.startswith("${")]
            is_other = _is_url(path) and not re.match(
                rf"{_OWN_SCHEMES}|{'|'.join(_EXTRAS)}", scheme
            )
            needs.extras += ["sqlalchemy"] * is_other
    # The stack's topic mails them of failures, where no server is named that could.
    if "smtp" not in data:
        for holder in (data, *data["sources"].values()):
            owners = holder.get("owners") or []
            listed = [owners] if isinstance(owners, str) else owners
            holder["owners"] = [owner for owner in listed if owner not in needs.mail_owners]
    needs.secrets += [needs.variables_secret] * bool(needs.variables)
    needs.config = json.dumps(data, indent=2, ensure_ascii=False).encode()
    return needs


def _is_url(path: tuple[str, ...]) -> bool:
    is_of_source = path[0] == "sources" and path[2:3] in (("url",), ("shards",))
    return is_of_source or path in (("destination",), ("destination", "url"))


def _texts(value: Any, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], str]]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _texts(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from _texts(item, path)
    elif isinstance(value, str):
        yield path, value


def _for_aws(value: Any, path: tuple[str, ...], needs: Needs, folder: Path) -> Any:
    """One file that stands by itself, and takes its variables from Secrets Manager."""
    if isinstance(value, list):
        return [_for_aws(item, path, needs, folder) for item in value]
    if isinstance(value, dict):
        own = dict(value)
        if path[-1:] not in (("tables",), ("columns",), ("vars",)) and own.get("query_file"):
            own["query"] = escape(read_query(None, folder / own.pop("query_file")) or "")
        return {key: _for_aws(item, (*path, key), needs, folder) for key, item in own.items()}
    if not isinstance(value, str):
        return value
    if reason := _obstacle(value, path):
        raise ConfigError(f"`{'.'.join(path)}` cannot go to AWS: {reason}")

    def in_aws(found: re.Match[str]) -> str:
        name, vault, place = found.groups()
        needs.secrets += [place] * (vault == "aws")
        needs.variables += [name] * bool(name)
        return f"${{aws:{needs.variables_secret}#{name}}}" if name else found[0]

    return _REFERENCE.sub(in_aws, value)


def _obstacle(text: str, path: tuple[str, ...]) -> str | None:
    key, has_reference = path[-1], re.search(r"\$\{(?!\w+:-)", text)
    is_secret = (
        key in ("password", "mask_key")
        or path[-2:] in (("ssh", "key"), ("http", "token"))
        or ({"options", "catalog", "params"} & set(path) and names_a_secret(key))
        or (key == "path" and any("${" not in value for _, value in SECRET_OPTION.findall(text)))
        or ("headers" in path and re.search(r"(?i)auth|key|token", key))
        or ("owners" in path and text.startswith("http"))
    )
    if (is_secret and not has_reference) or Url(text).with_password_as("X") != text:
        return "it would be uploaded as it is written. Write ${aws:SECRET#FIELD} or ${NAME}."
    if any(vault in ("file", "airflow") for _, vault, _ in _REFERENCE.findall(text)):
        return "the job has no such secret. Write ${aws:SECRET#FIELD} or ${NAME}."
    is_local = not (
        re.match(r"(?!sqlite|duckdb|(\w+\+)?file)[\w+]+://", text) or text.startswith("${")
    )
    is_option = {"options", "ssh"} & set(path)
    if _FILE_OPTION.search(f"{key}={text}" if is_option else text if _is_url(path) else ""):
        return "the job has no local files, such as this option names."
    if (_is_url(path) or path == ("staging",)) and is_local:
        return "the job keeps no local files. Use a database or an object store."
    if key == "function" or re.search(r"\{%-?\s*(include|import|from|extends)\b", text):
        return "only the pipeline file and its `query_file`s are uploaded."
    return None
