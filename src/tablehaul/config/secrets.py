"""Keeping passwords out of every message."""

import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, unquote

from tablehaul.errors import TablehaulError

_URL_PASSWORD = re.compile(r"(://?[^:/\s]*:)\S+@")
# How their names end. An ODBC string holds the password, and `sslkey` only names a file.
_SECRET_NAME = (
    r"(?:password|passwd|(?<![a-z])(?:pass|pat)|pwd|passphrase|secret|token|credential|sig"
    r"|signature|odbc_connect|(?<!ssl)(?<!ssl[-_])key)"
)
SECRET_OPTION = re.compile(rf"(?i)([?&][\w.-]*{_SECRET_NAME}=)([^&]*)")
_OPTION_PASSWORD = re.compile(rf"(?i)([?&][\w.-]*{_SECRET_NAME}=)[^&\s]+")
_LOGIN = re.compile(
    r"(?i)(authorization|auth|cookie|session|jwt|credentials)$"
    r"|(^|api|app|access|auth|secret|private|client|subscription|functions)[-_]?key$"
)

# Passwords this short match ordinary words, so hiding them would point at them.
_SHORTEST_HIDDEN_PASSWORD = 5
# One this long is no part of another word, so it is hidden wherever it stands.
_SHORTEST_KEY = 16

# Letters and digits that take turns, more of them than a name has, or a UUID.
_LIKE_A_KEY = (
    r"(?i)[a-z]\d+[a-z]+\d+[a-z]|\d[a-z]+\d+[a-z]+\d|(?=[a-z]{0,19}\d)[a-z\d]{20}|[a-z]{32}"
    r"|[a-f\d]{8}(-[a-f\d]{4}){3}-"
)

_known_passwords: set[str] = set()
_variable_values: set[str] = set()
_hidden_segments: set[str] = set()


def names_a_secret(option: str) -> bool:
    return re.search(rf"(?i){_SECRET_NAME}$", option) is not None


def names_a_login(name: str) -> bool:
    """Of a parameter or a header. `project_key` is hidden like a secret, but chooses records."""
    is_key = name.lower().endswith("key")
    return bool(_LOGIN.search(name)) or (names_a_secret(name) and not is_key)


def logins_in(value: object, *, is_login: bool = False) -> Iterator[str]:
    """The texts, at any depth, under names such as `token`."""
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from logins_in(item, is_login=is_login or names_a_login(str(name)))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from logins_in(item, is_login=is_login)
    elif is_login and value and isinstance(value, str):
        yield value


def remember_password(password: str) -> None:
    if len(password) >= _SHORTEST_HIDDEN_PASSWORD:
        # As it is, and as it stands in SQL, in a URL or in an error that quotes it.
        doubled = password.replace("'", "''")
        escaped = password.replace("\\", "\\\\")
        _known_passwords.update(
            [password, doubled, repr(password)[1:-1], quote(password, safe="")],
            (escaped.replace("'", mark) for mark in ("''", "\\'")),
        )


def remember_variable(value: str) -> None:
    if len(value) >= _SHORTEST_HIDDEN_PASSWORD and "://" not in value:
        _variable_values.add(value)


def remember_keys_in(path: str, values: Iterable[str] = ()) -> None:
    """A web address may have its key anywhere in its path, or in a parameter of any name."""
    filled = {
        part for value in list(_variable_values) if value in path for part in value.split("/")
    }
    for segment in path.split("/"):
        is_filled = any(len(p) >= _SHORTEST_HIDDEN_PASSWORD and p in segment for p in filled)
        if is_filled or re.search(_LIKE_A_KEY, segment):
            _hidden_segments.update([segment, unquote(segment), quote(segment, safe="")])
    for value in values:
        if re.search(_LIKE_A_KEY, value):
            remember_password(value)


def redact(text: str) -> str:
    """A second line of defence: no message is built from a password in the first place."""
    text = _OPTION_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))
    for segment in sorted(_hidden_segments, key=len, reverse=True):
        text = re.sub(rf"(?<=/){re.escape(segment)}(?!\w)", "***", text)
    for password in sorted(_known_passwords, key=len, reverse=True):
        if len(password) >= _SHORTEST_KEY:
            text = text.replace(password, "***")
        else:
            text = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", text)
    return text


def describe_error(error: Exception) -> str:
    if isinstance(error, TablehaulError):
        return redact(str(error))
    return redact(f"unexpected {type(error).__name__}: {error}. --debug shows where.")
