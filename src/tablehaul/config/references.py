"""Filling in `${...}` references."""

import re
from collections.abc import Callable
from pathlib import Path

from tablehaul.config.secrets import names_a_secret, remember_password, remember_variable
from tablehaul.config.vaults import from_airflow, from_aws, from_environment, from_file
from tablehaul.errors import ConfigError

_REFERENCE = re.compile(
    r"\$(\$\{)|\$\{([A-Za-z_]\w*)(?::-([^}]*))?\}|\$\{(file|aws|airflow):([^}]+)\}|\$\{"
)
# A variable's value may well be the name of a column.
_NAMES_COLUMNS = re.compile(r"(?i)(^|primary_|sort_|dist_|merge_|partition_|unique_)key$")
# Parts of a stored login that messages have to show.
_PLAIN_FIELDS = (
    "host",
    "port",
    "dbname",
    "database",
    "engine",
    "user",
    "username",
    "login",
    "schema",
    "db_host",
    "db_user",
)
_VAULTS = {"aws": from_aws, "airflow": from_airflow}


def expand(text: str, base: Path, encode: Callable[[re.Match[str], str], str] | None = None) -> str:
    """Fill in the references. `base` is the folder of `.env`, where relative paths start."""

    def value(reference: re.Match[str]) -> str:
        escaped, name, default, vault, place = reference.groups()
        if escaped:
            return escaped
        found = _secret(vault, place, base) if vault else _variable(name, default, base)
        return encode(reference, found) if encode else found

    return _REFERENCE.sub(value, text)


def _variable(name: str | None, default: str | None, base: Path) -> str:
    if name is None:
        raise ConfigError(
            "write ${NAME}, ${NAME:-default}, ${file:PATH} or ${aws:SECRET#FIELD}, or `${` as `$${`"
        )
    found = from_environment(name, base)
    if not found and default is not None:
        return default
    if found is None:
        raise ConfigError(
            f"the environment variable {name} is not set. "
            f"Export it, put it in .env, or give a default: ${{{name}:-value}}"
        )
    if names_a_secret(name) and not _NAMES_COLUMNS.search(name):
        remember_password(found)
    remember_variable(found)
    return found


def _secret(vault: str, place: str, base: Path) -> str:
    name, _, field = (place, "", "") if vault == "file" else place.partition("#")
    found = from_file(name, base) if vault == "file" else _VAULTS[vault](name, field)
    if field.lower() not in _PLAIN_FIELDS:
        remember_password(found)
    return found


def has_reference(text: str) -> bool:
    return any(not found[1] for found in _REFERENCE.finditer(text))


def without_references(text: str) -> str:
    """What is written out, which a default is."""
    return _REFERENCE.sub(lambda found: found[1] or found[3] or "", text)


def escape(text: str) -> str:
    """Text that `expand` gives back unchanged."""
    return text.replace("${", "$${")
