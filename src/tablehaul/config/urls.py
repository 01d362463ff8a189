"""Where a source or destination is: the URL as written, and the address it stands for."""

import os
import re
from collections.abc import Collection, Mapping
from dataclasses import field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from tablehaul.config.references import escape, expand
from tablehaul.config.secrets import (
    SECRET_OPTION,
    names_a_secret,
    remember_keys_in,
    remember_password,
)
from tablehaul.errors import ConfigError, did_you_mean
from tablehaul.frozen import frozen

if TYPE_CHECKING:
    from tablehaul.connectors.tunnel import Tunnel

TABLE_FORMATS = ("delta", "iceberg")

_SCHEME = re.compile(r"([A-Za-z][\w-]*)(?:\+\w+){0,2}://")
_ALIASES = {"postgres": "postgresql", "mariadb": "mysql", "sqlserver": "mssql"}
_FILE_ENGINES = {
    ".duckdb": "duckdb",
    ".ddb": "duckdb",
    ".sqlite": "sqlite",
    ".sqlite3": "sqlite",
    ".db": "sqlite",
}
_BUCKET_SCHEMES = {
    "s3": "s3",
    "s3a": "s3",
    "gs": "gs",
    "gcs": "gs",
    "az": "az",
    "abfs": "az",
    "abfss": "az",
}
# An `@` in the last option's value, as in `?user=me@example`, does not end the password.
_OPTION_WITH_AT = re.compile(r"[^?]*/[^?]*\?(?:[\w-]+=[^&]*&)*[\w-]+=[^&@]*@[^/:@]*")
# Either would otherwise be taken for a folder's name.
_UNFILLED = re.compile(
    r"\$(?:env:|\()?([A-Za-z_]\w*)|%([A-Za-z_]\w*)%|\$?\{\{? *(?:env\.|env_var\(.)?([A-Za-z_]\w*)"
)
_CONNECTION_STRING = re.compile(
    r"(?is)[\w+:]+:/|.*:.*@|jdbc:|.*\b(password|pwd|accountkey|sharedaccesssignature) *="
    r"|[\w ]+=[^/]*;[\w ]+=|dsn=|(host|dbname|user|service)=\S+ +\w+="
)
_LOGIN_THEN_PASSWORD = re.compile(r"[^:]+://(?:\$\{[^}]*\}|[^:/])*:")


@frozen
class Address:
    """A URL with its variables filled in. It holds the password, so it stays in a connector."""

    engine: str
    path: Path | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    hosts: tuple[tuple[str, int | None], ...] = ()
    database: str | None = None
    options: Mapping[str, str] = field(default_factory=dict, repr=False)
    # For files that are not local: `s3://bucket`, say, or `-` for the standard streams.
    # `database` is then the path within it.
    store: str | None = None
    query: str = field(default="", repr=False)  # of a web address, which may repeat a name
    scheme: str = ""  # as it was written, with any driver
    base: Path = field(default=Path(), repr=False)  # where a path among the options starts
    tunnel: "Tunnel | None" = field(default=None, repr=False)
    is_one_file: bool = False

    @property
    def file(self) -> Path:
        if self.path is None:
            raise ConfigError(f"{self.engine} needs the path of a file")
        return self.path

    def number(self, option: str, default: float) -> float:
        try:
            return float(self.options.get(option, default))
        except ValueError:
            raise ConfigError(f"{self}: `{option}` should be a number") from None

    def file_option(self, option: str) -> Path:
        return _locate(self.options[option], self.base)

    @property
    def label(self) -> str:
        """A short name for the database."""
        if self.engine == "files":
            parts = re.split(
                "[/*]+", str(self).rpartition("://")[2].partition("*")[0].rstrip("/_-. ")
            )
            return "stdin" if self.store == "-" else parts[-1].partition(".")[0] or "files"
        if self.engine in ("http", "https"):
            return self.hosts[0][0]
        return (
            self.path.stem if self.path else (self.database or "").rpartition("/")[2]
        ) or self.engine

    def refuse_options_but(self, known: Collection[str]) -> None:
        for name in self.options:
            if name not in known:
                raise ConfigError(
                    f"{self}: unknown URL option {name!r}.{did_you_mean(name, known)}"
                )

    def is_same_place(self, other: "Address") -> bool:
        if self.path and other.path:
            return self.engine != "python" and self.path.resolve() == other.path.resolve()
        return self.store not in (None, "-") and str(self) == str(other)

    def __str__(self) -> str:
        if self.path is not None:
            return str(self.path)
        if self.store is not None:
            return self.store if self.store == "-" else f"{self.store}/{self.database}"
        hosts = ",".join(f"{host}:{port}" if port else host for host, port in self.hosts)
        via = f" via {self.tunnel}" if self.tunnel else ""
        return f"{self.engine}://{hosts}/{self.database or ''}{via}"


@frozen
class Url:
    """A URL or path as the user wrote it, with `${NAME}` still in place."""

    text: str = field(repr=False)
    base: Path = Path()  # where a relative path starts
    origin: str = "the URL"  # how messages refer to it
    engine: str | None = None  # in place of its own
    options: Mapping[str, str] = field(default_factory=dict, repr=False)  # over its own

    @classmethod
    def of(cls, place: "str | Path | Url", origin: str = "the URL") -> "Url":
        if isinstance(place, Url):
            return place
        return cls(place if isinstance(place, str) else escape(str(place)), Path.cwd(), origin)

    def resolve(self) -> Address:
        try:
            address = _parse(expand(self.text, self.base, _encode_in_url).strip(), self.base)
        except ConfigError as error:
            raise ConfigError(f"{self.origin}: {error}") from None
        address = self._amended(address)
        secrets = (v for name, v in address.options.items() if names_a_secret(name))
        for secret in (address.password or "", *secrets):
            if secret not in f"{address} {address.user}":
                remember_password(secret)
        if address.engine in ("http", "https"):
            remember_keys_in(address.database or "")
        return address

    def _amended(self, address: Address) -> Address:
        options = dict(self.options)
        own: dict[str, Any] = {
            n: options.pop(n) for n in ("user", "password", "database") if n in options
        }
        own |= {"engine": _ALIASES.get(self.engine, self.engine)} if self.engine else {}
        return replace(address, options={**address.options, **options}, **own)

    def with_password_as(self, variable: str) -> str:
        """The text, with a reference to `variable` where a password was written out."""

        def hidden(password: str) -> str:
            is_reference = re.fullmatch(r"\$\{(\w+|(file|aws|airflow):[^}]+)\}", password)
            return password if is_reference else f"${{{variable}}}"

        scheme = _SCHEME.match(self.text)
        if scheme is None:
            return self.text
        login, rest = _split_login(self.text[scheme.end() :])
        user, _, password = login.partition(":")
        login = f"{user}:{hidden(password)}@" if password else f"{login}@" if login else ""
        rest = SECRET_OPTION.sub(lambda found: found[1] + hidden(found[2]), rest)
        return scheme[0] + login + rest


def _encode_in_url(reference: re.Match[str], value: str) -> str:
    """A variable that stands for a password is that password, whatever characters it has."""
    before, after = reference.string[: reference.start()], reference.string[reference.end() :]
    in_login = _LOGIN_THEN_PASSWORD.match(before) and "@" in after and "@" not in before
    in_option = before.endswith("=") and names_a_secret(before[:-1])
    return quote(value, safe="") if in_login or in_option else value


def _split_login(text: str) -> tuple[str, str]:
    """Split at the `@` before the host, allowing for passwords that are not percent-encoded."""
    login, _, rest = text.rpartition("@")
    if _OPTION_WITH_AT.fullmatch(text):
        login = text.partition("?")[0].rpartition("@")[0]
        rest = text[len(login) + 1 :] if login else text
    return login, rest


def _decode_password(text: str) -> str:
    # A bare `@`, `/` or `%` shows that it was typed as it is.
    if re.search(r"[@/]|%(?![0-9A-Fa-f]{2})", text):
        return text
    try:
        return unquote(text, errors="strict")
    except UnicodeDecodeError:
        return text


def _parse(text: str, base: Path) -> Address:
    if not text:
        raise ConfigError("it is empty")
    if text == "-":
        return Address("files", store="-")
    scheme = _SCHEME.match(text)
    if scheme is None:
        if found := _UNFILLED.match(text):
            raise ConfigError(
                f"write a variable as ${{{found[found.lastindex or 0]}}}; if this is a path, "
                "start it with ./"
            )
        if _CONNECTION_STRING.match(text):
            raise ConfigError("write it as engine://user:password@host/database, or as a path")
        path = _locate(text, base)
        if path.suffix.lower() in _FILE_ENGINES:
            return Address(_FILE_ENGINES[path.suffix.lower()], path)
        # A link keeps its own name, which is its table's.
        return Address("files", Path(os.path.abspath(base / Path(text).expanduser())))
    engine = _ALIASES.get(scheme[1].lower(), scheme[1].lower())
    rest = text[scheme.end() :]
    if engine in TABLE_FORMATS:
        place_text = text.partition("+")[2] if "+" in scheme[0] else ""
        if not place_text or (inner := _parse(place_text, base)).engine != "files":
            raise ConfigError(f"write {engine}+file:///absolute/path or {engine}+s3://bucket/path")
        return replace(inner, engine=engine)
    if engine == "python":
        return Address(engine, base.absolute())
    if engine in _BUCKET_SCHEMES:
        place, _, query = rest.partition("?")
        bucket, _, key = place.partition("/")
        if not re.fullmatch(r"[\w.-]+(@[\w.-]+)?", bucket):
            raise ConfigError(f"write {engine}://bucket/path, with any keys as options after a `?`")
        store = f"{_BUCKET_SCHEMES[engine]}://{bucket}"
        return Address("files", database=key.strip("/"), options=_parse_options(query), store=store)
    if engine in ("sqlite", "duckdb", "file"):
        if not rest.startswith("/") or rest[1:] in ("", ":memory:"):
            raise ConfigError(f"write {engine}:///relative/path or {engine}:////absolute/path")
        if engine == "file":
            return _parse(unquote(rest), base)
        path_text, _, query = rest[1:].partition("?")
        return Address(engine, _locate(path_text, base), options=_parse_options(query))
    # In a web address with no password, an `@` belongs to the path.
    has_login = engine not in ("http", "https") or not re.match(r"[^/@:]+(:\d+)?/", rest)
    login, rest = _split_login(rest) if has_login else ("", rest)
    user, _, password = login.partition(":")
    place, _, query = rest.partition("?")
    hosts, _, database = place.partition("/")
    options = _parse_options(query)
    if engine in ("http", "https"):
        login_parts = unquote(user) or None, _decode_password(password) or None
        return Address(
            engine, None, *login_parts, (_parse_host(hosts),), database, options, query=query
        )
    return Address(
        engine,
        user=options.pop("user", None) or unquote(user) or None,
        password=options.pop("password", None) or _decode_password(password) or None,
        hosts=tuple(_parse_host(host) for host in hosts.split(",") if host),
        database=unquote(database) or None,
        options=options,
        scheme=scheme[0].removesuffix("://"),
        base=base,
    )


def _locate(text: str, base: Path) -> Path:
    return (base / Path(text).expanduser()).resolve()


def _parse_options(query: str) -> dict[str, str]:
    pairs = (option.partition("=") for option in query.split("&") if option)
    return {unquote(name): unquote(value) for name, _, value in pairs}


def _parse_host(text: str) -> tuple[str, int | None]:
    found = re.fullmatch(r"(?:\[([^\]]+)\]|([^:]*))(?::([0-9]{1,5})?)?", text)
    if found is None or int(found[3] or 0) > 65535:
        # Not quoted: with the `@` missing, this text is the password.
        raise ConfigError("the host or port is malformed; write user:password@host:port/database")
    return unquote(found[1] or found[2]), int(found[3]) if found[3] else None
