"""The user's SQL, templated with sandboxed Jinja. Whatever a template prints is a quoted value."""

import re
from collections.abc import Mapping
from dataclasses import replace
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from tablehaul.connectors.protocols import Quoting
from tablehaul.errors import ConfigError
from tablehaul.frozen import frozen
from tablehaul.schema.names import TableName
from tablehaul.schema.ordering import OrderKind, as_python

if TYPE_CHECKING:
    from jinja2 import Environment

# Values pass through Jinja as numbered marks, and are spelled once it is known where they stand.
_MARK = re.compile(r"\0(\d+)\0")
_ENDS_TRANSACTION = re.compile(r"(?is)(?:^|;)\s*(begin|start\s+transaction|commit|rollback|end)\b")
_IS_DDL = re.compile(
    r"(?is)(?:^|;)\s*(create|alter|drop|truncate|rename|grant|revoke|lock|analyze|optimize)\b"
)
_YES = ("yes", "y", "on", "true", "1")
_NO = ("no", "n", "off", "false", "0")


@frozen
class Bound:
    """A cursor value. A missing one is false in an `if`, and prints as `instead`."""

    kind: OrderKind | None = None
    value: str | None = None
    instead: str | None = None


@frozen
class Scope:
    """What a template can refer to."""

    vars: Mapping[str, Any]
    run: Mapping[str, str]
    target: TableName
    old: Bound = Bound()
    new: Bound = Bound()
    folder: Path = Path()  # of included templates
    is_raw: bool = False  # values outside quotes are SQL, and cursor values can be computed with

    def for_recording(self) -> "Scope":
        """With no row to have it, `new` is NULL, since a stand-in would be taken for a position."""
        return replace(self, new=replace(self.new, instead=None))


def read_query(query: str | None, file: Path | None) -> str | None:
    if file is None:
        return query
    try:
        return file.read_text("utf-8-sig")
    except OSError as error:
        raise ConfigError(f"`query_file` {file}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"`query_file` {file}: not readable as text; save it as UTF-8") from None


def _pieces(quoting: Quoting) -> re.Pattern[str]:
    """Finds comments, quoted text, and the marks that stand outside both."""
    return re.compile(
        rf"(?s)(?P<comment>{quoting.comment_pattern})|{quoting.quoted_pattern}|\0(?P<number>\d+)\0"
    )


def render(setting: str, template: str, scope: Scope, quoting: Quoting) -> str:
    if "{{" in template or "{%" in template or "{#" in template:
        template = _Rendering(setting, quoting).render(template, scope)
    # So that it can stand in parentheses.
    bare = _pieces(quoting).sub(
        lambda found: (" " if found["comment"] else "x") * len(found[0]), template
    )
    return template[: len(bare.rstrip("; \t\r\n"))].strip()


def refuse_commits(setting: str, sql: str, quoting: Quoting, *, ddl_commits: bool) -> str:
    bare = _pieces(quoting).sub(" ", sql)
    found = _ENDS_TRANSACTION.search(bare) or (_IS_DDL.search(bare) if ddl_commits else None)
    if found:
        raise ConfigError(
            f"`{setting}` runs inside the publishing transaction, which {found[1].upper()} would "
            f"end"
        )
    return sql


class _Value:
    """Even joined to other text, it shows only as its mark."""

    def __init__(self, mark: str, is_set: bool) -> None:
        self._mark, self._is_set = mark, is_set

    def __str__(self) -> str:
        return self._mark

    def __bool__(self) -> bool:
        return self._is_set


class _YesOrNo(str):
    """Text such as `no`, which Jinja would take for true, and for unequal to either boolean."""

    __hash__ = str.__hash__

    def __bool__(self) -> bool:
        return True if self.lower() in _YES else self._refuse()

    def __eq__(self, other: object) -> bool:
        return self._refuse() if isinstance(other, bool) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def _refuse(self) -> NoReturn:
        raise ValueError(
            "a var that reads as a yes or a no is text, but stands in a condition; give it `true` "
            "or `false` without quotes, or compare it with text"
        )


def _guarded(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _guarded(item) for name, item in value.items()}
    return _YesOrNo(value) if isinstance(value, str) and value.lower() in _YES + _NO else value


class _Rendering:
    def __init__(self, setting: str, quoting: Quoting) -> None:
        self._setting = setting
        self._quoting = quoting
        self._is_raw = False
        # As SQL, and as the text that it stands for inside quotes.
        self._values: list[tuple[str, str]] = []

    def render(self, template: str, scope: Scope) -> str:
        from jinja2 import FileSystemLoader, TemplateError

        self._is_raw = scope.is_raw
        loader = FileSystemLoader(scope.folder, "utf-8-sig")
        environment = _environment().overlay(finalize=self._print, loader=loader)
        environment.filters = {
            **environment.filters,
            "sql": environment.filters["safe"],
            "identifier": self._identifier,
        }
        names = {
            "vars": scope.vars if scope.is_raw else _guarded(scope.vars),
            "run": scope.run,
            "target": _Value(
                self._mark(self._quoting.table(scope.target), str(scope.target)), True
            ),
            "cursor": {"old": self._bound(scope.old), "new": self._bound(scope.new)},
        }
        try:
            text = environment.from_string(template).render(names)
        except (TemplateError, TypeError, ValueError, ArithmeticError) as error:
            line = f", line {error.lineno}" if hasattr(error, "lineno") else ""
            raise ConfigError(
                f"`{self._setting}`{line}: {error}".replace(
                    "'dict object' has no attribute", "there is no"
                )
            ) from None
        return _pieces(self._quoting).sub(self._spell, text)

    def _mark(self, sql: str, text: str) -> str:
        self._values.append((sql, text))
        return f"\0{len(self._values) - 1}\0"

    def _bound(self, bound: Bound) -> object:
        if self._is_raw and (bound.value is None or bound.kind != "text"):
            return bound.value and as_python(bound.kind or "text", bound.value)
        value = bound.instead if bound.value is None else bound.value
        if value is None or bound.kind is None:
            # A date is also a valid time and text, until the cursor's kind is known.
            return _Value(self._mark("NULL", "0001-01-02"), False)
        sql = self._quoting.bound(bound.kind, value)
        return _Value(
            self._mark(f"({sql})" if sql[0] == "-" else sql, value), bound.value is not None
        )

    def _as_text(self, value: object) -> str:
        return _MARK.sub(lambda found: self._values[int(found[1])][1], str(value))

    def _identifier(self, name: object) -> _Value:
        text = self._as_text(name)
        return _Value(self._mark(self._quoting.quote(text), text), True)

    def _print(self, value: object) -> object:
        from markupsafe import Markup

        if isinstance(value, Markup | _Value):
            return Markup(str(value))
        if self._is_raw:
            text = str(value)
            return Markup(
                text if _MARK.fullmatch(text) else self._mark(text := self._as_text(text), text)
            )
        if isinstance(value, list | tuple):
            return Markup(", ".join(str(self._print(item)) for item in value))
        text = self._as_text(value)
        if value is None or isinstance(value, bool):
            sql = "NULL" if value is None else text.upper()
        elif isinstance(value, int | float | Decimal):
            sql = f"({text})" if value < 0 else text
        else:
            sql = self._quoting.literal(text)
        return Markup(self._mark(sql, text))

    def _spell(self, piece: re.Match[str]) -> str:
        text = piece[0]
        if piece["number"]:
            return self._values[int(piece["number"])][0]
        if piece["comment"] and text.startswith("/*") and "/*" in text[1:]:
            raise ConfigError(f"`{self._setting}`: engines disagree on where nested comments end")
        if piece["comment"] or not _MARK.search(text):
            return _MARK.sub("?", text)
        if text[0] not in "'\"`" or "\\" in text:
            raise ConfigError(f"`{self._setting}`: put {{{{ }}}} outside these quotes")
        content = self._as_text(text[1:-1].replace(text[0] * 2, text[0]))
        is_name = text[0] == self._quoting.quote_mark
        return self._quoting.quote(content) if is_name else self._quoting.literal(content)


@cache
def _environment() -> "Environment":
    from jinja2 import StrictUndefined
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    # Escaping is on only so that Jinja tells a macro's output, and `| sql`, from values.
    return ImmutableSandboxedEnvironment(autoescape=True, undefined=StrictUndefined)
