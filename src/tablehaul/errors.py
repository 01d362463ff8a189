"""Every error that tablehaul raises on purpose."""

import difflib
import errno
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager


class TablehaulError(Exception):
    """The root. Its message names the cause and, where there is one, the cure."""

    table: str | None = None  # among several that are loaded together, the one at fault


class ConfigError(TablehaulError):
    """The call or the pipeline file is wrong."""


class UnsupportedError(ConfigError):
    """The request is well formed, but this connector cannot do it."""


class WrongCallError(ConfigError):
    """The flags are at fault, which says nothing about any table's health."""


class DataError(TablehaulError):
    """The rows cannot be loaded without changing or losing something."""


class BadValueError(DataError):
    """One cell cannot arrive unchanged."""

    def __init__(self, column: str, row: str, reason: str, cure: str) -> None:
        super().__init__(column, row, reason, cure)
        self.column = column
        self.row = row
        self.reason = reason
        self.cure = cure

    def __str__(self) -> str:
        return f"{self.finding}. {self.cure}"

    @property
    def finding(self) -> str:
        """A row that could not be taken apart has no column."""
        return f"column {self.column!r}, " * bool(self.column) + f"{self.row}: {self.reason}"


class ConnectorError(TablehaulError):
    """A database or the file system refused."""


class TransientError(ConnectorError):
    """A failure that may pass, such as a lost connection. The table is tried again."""


class ConflictError(TablehaulError):
    """Another run holds the table, or published it first."""


class CancelledError(TablehaulError):
    """The run was asked to stop."""

    def __str__(self) -> str:
        return "stopped before publishing"


class ReadAgain(Exception):
    """No failure: the table has to be read in another way."""

    table: str | None = None


class SampleMisled(ReadAgain):
    """A source's first records were not like the rest. It is read again, typed from them all."""


class FilesDiffer(ReadAgain):
    """Only so many of the first files have the same columns, and can be merged in one step."""


class DriverMustRead(Exception):
    """A cluster's workers cannot read this table, for the reason given."""


def erased_values(columns: Collection[str], loaded: Iterable[str], mode: str) -> DataError:
    if name := next((name for name in loaded if name in columns), None):
        return DataError(
            f"the source has gained a column {name!r}, which would overwrite the values that "
            "someone has put into the table's own. Rename either, or `exclude` the source's. To "
            "let the values go, reset them first."
        )
    rows, setting = ("a file's rows", "changed_files") if mode == "append" else ("the rows", "mode")
    return DataError(
        f"replacing {rows} would erase values in {', '.join(map(repr, columns))}, which the "
        "source does not fill. A merge without --full-refresh keeps them. To let them go, reset "
        f"them first; to do so on every run, write `{setting}: replace`."
    )


def unmatched_removal(expected: int, found: int) -> DataError:
    return DataError(
        f"{expected:,} rows were to be removed, but {found:,} matched, so nothing was published. "
        "If no one else is writing to the table, run with --full-refresh."
    )


def missing_keys(key: Iterable[str], rows: str) -> str:
    return (
        f"{rows} have no value in the key {', '.join(key)}, so a merge would make one row of them. "
        "Choose a `key` that every row has, or leave such rows out with `where`."
    )


def reused_ids(example: str = "which `verify` lists") -> str:
    return (
        f"the source has other rows than were loaded under the same ids, {example}. If it uses "
        "them again, as after a TRUNCATE, a restore or a move to another account, "
        "`on_reused_cursor: add` keeps both. If the rows were only updated, `on_reused_cursor: "
        "ignore` with a `key` keeps them as they were; after a migration or a new token, one "
        "run with it is enough."
    )


def missing_extra(what: str, extra: str) -> UnsupportedError:
    return UnsupportedError(f"{what} needs more packages. Run: pip install 'tablehaul[{extra}]'")


BAD_VALUE_CURE = "If a value is at fault, give its column `type: text` or `type: binary`."
DISK_FULL_CURE = "Free some space and run again; nothing was lost."


def file_error(error: OSError, place: object) -> ConnectorError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return ConnectorError(f"the disk that holds {place} is full. {DISK_FULL_CURE}")
    return ConnectorError(f"{error.filename or place}: {error.strerror or error}")


@contextmanager
def file_errors(place: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise file_error(error, place) from error


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence, with a space before it, that offers the nearest choice; or nothing."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
