"""Keeping passwords out of every message."""

import re
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote, unquote

from tablehaul.errors import TablehaulError

_URL_PASSWORD = re.compile(r"(://?[^:/\s]*:)\S+@")
_WEB_KEY = re.compile(r"https?://[^/@:]{16,}:?@")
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

_LONG_WORD = rf"[A-Za-z\d]{{{_SHORTEST_KEY},}}"
# Letters beside digits, or more capitals than a name such as purchaseOrders has.
_NO_PLAIN_WORD = re.compile(r"(?=.{8}).*([A-Za-z]\d|\d[A-Za-z]|([A-Z].*){3})")
_HEXADECIMAL_KEY = r"(?i)\b(?!\d+\b)[a-f\d]{12,}\b|\b[a-f\d]{8}(-[a-f\d]{4}){3}-"
_WORD_OR_NUMBER = r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+"
# Names are made of longer words and numbers than random letters and digits form.
_SHORTEST_MEAN_WORD = 4
# Anything shorter is hidden only within a path, since it may well be a table's name too.
_SHORTEST_PATH_KEY = 12

_known_passwords: set[str] = set()
_variable_parts: set[str] = set()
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
    """It is no secret, unless it turns up in the path of a web address."""
    parts = value.split("/")
    if "://" in value:
        pieces = re.split("[/?&=#]", value.partition("://")[2])[1:]
        odd = [form for p in pieces if _NO_PLAIN_WORD.match(p) for form in (p, unquote(p))]
        parts = [*re.findall(_LONG_WORD, value), *odd]
    _variable_parts.update(part for part in parts if len(part) >= _SHORTEST_HIDDEN_PASSWORD)


def remember_keys_in(path: str, values: Iterable[str] = ()) -> None:
    """A web address may have its key anywhere in its path, or in a parameter of any name."""
    for segment in path.split("/"):
        filled = [part for part in list(_variable_parts) if part in segment]
        if filled:
            _hidden_segments.update([segment, unquote(segment), quote(segment, safe="")])
        for part in filled:
            if len(part) >= _SHORTEST_PATH_KEY:
                remember_password(part)
    for text in (*path.split("/"), *values):
        if text in _variable_parts and text not in path and _NO_PLAIN_WORD.match(text):
            remember_password(text)
        if keys := list(filter(is_like_a_key, re.findall(r"[A-Za-z\d-]+", text))):
            for key in (text, *keys):
                remember_password(key)


def is_like_a_key(text: str) -> bool:
    return bool(re.search(_HEXADECIMAL_KEY, text)) or any(
        len(run) >= 2 * _SHORTEST_KEY
        or len(run) < _SHORTEST_MEAN_WORD * len(re.findall(_WORD_OR_NUMBER, run))
        for run in re.findall(_LONG_WORD, text)
    )


def shows_a_login(text: str) -> bool:
    """In a URL or a connection string. A web address may have a key as its user."""
    named = rf"(?i)(?:^|[?&; ])[\w.-]*{_SECRET_NAME} *= *[^&;\s]"
    return bool(_URL_PASSWORD.search(text) or re.search(named, text) or _WEB_KEY.search(text))


def has_known_password(content: bytes) -> bool:
    return any(each.encode(errors="ignore") in content for each in list(_known_passwords))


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
