"""Keeping passwords out of every message."""

import re

from tablehaul.errors import TablehaulError

_URL_PASSWORD = re.compile(r"(://?[^:/\s]*:)\S+@")
# How their names end. An ODBC string holds the password, and `sslkey` only names a file.
_SECRET_NAME = (
    r"(?:password|passwd|(?<![a-z])pass|pwd|passphrase|secret|token|credential|sig|signature|odbc_connect"
    r"|(?<!ssl)(?<!ssl[-_])key)"
)
SECRET_OPTION = re.compile(rf"(?i)([?&][\w.-]*{_SECRET_NAME}=)([^&]*)")
_OPTION_PASSWORD = re.compile(rf"(?i)([?&][\w.-]*{_SECRET_NAME}=)[^&\s]+")
_LOGIN = re.compile(
    r"(?i)(authorization|auth|cookie|session|jwt)$"
    r"|(^|api|app|access|auth|secret|private|client|subscription|functions)[-_]?key$"
)

# Passwords this short match ordinary words, so hiding them would point at them.
_SHORTEST_HIDDEN_PASSWORD = 5
_SHORTEST_GENERATED_KEY = 24

_known_passwords: set[str] = set()


def names_a_secret(option: str) -> bool:
    return re.search(rf"(?i){_SECRET_NAME}$", option) is not None


def names_a_login(name: str) -> bool:
    """Of a parameter or a header. `project_key` is hidden like a secret, but chooses records."""
    is_key = name.lower().endswith("key")
    return bool(_LOGIN.search(name)) or (names_a_secret(name) and not is_key)


def may_be_guessed(name: str, value: str) -> bool:
    """A password that someone chose, of which even a short digest would help to try guesses."""
    return re.search("(?i)pass|pwd", name) is not None and len(value) < _SHORTEST_GENERATED_KEY


def remember_password(password: str) -> None:
    if len(password) >= _SHORTEST_HIDDEN_PASSWORD:
        # As it is, and as it stands in SQL or in an error that quotes it.
        doubled = password.replace("'", "''")
        escaped = password.replace("\\", "\\\\")
        _known_passwords.update(
            [password, doubled, repr(password)[1:-1]],
            (escaped.replace("'", quote) for quote in ("''", "\\'")),
        )


def redact(text: str) -> str:
    """A second line of defence: no message is built from a password in the first place."""
    text = _OPTION_PASSWORD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))
    for password in sorted(_known_passwords, key=len, reverse=True):
        text = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", text)
    return text


def describe_error(error: Exception) -> str:
    if isinstance(error, TablehaulError):
        return redact(str(error))
    return redact(f"unexpected {type(error).__name__}: {error}. --debug shows where.")
