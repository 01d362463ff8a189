"""XML. A record is an element, and its attributes and children are the columns."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from html import escape
from itertools import chain
from typing import Any, NoReturn
from xml.parsers import expat

from tablehaul.config.files import ReadSettings
from tablehaul.errors import DataError
from tablehaul.formats.base import MOST_LEVELS, Format, Input, Piece
from tablehaul.formats.batches import Written, of_objects
from tablehaul.formats.decoding import BLOCK_BYTES, utf8_blocks

_NIL = "http://www.w3.org/2001/XMLSchema-instance nil "
# The parser itself reads none with several bytes a character, but for Unicode's.
_FOREIGN_ENCODING = re.compile(
    rb"""(?i)<\?xml[^>]*encoding=["'](shift.jis|euc-..|gb\w+|big5)["']"""
)
_PREDEFINED = ("lt", "gt", "amp", "apos", "quot")


class Xml(Format):
    extension = "xml"

    def read(self, file: Input) -> Iterator[Piece]:
        # A document states its own encoding.
        stated = _FOREIGN_ENCODING.match(file.head())
        if stated and not file.settings.encoding:
            file = replace(
                file, settings=ReadSettings(encoding=stated[1].decode()).over(file.settings)
            )
        encoding = "utf-8" if file.settings.encoding else None
        blocks = utf8_blocks(file) if encoding else iter(lambda: file.stream.read(BLOCK_BYTES), b"")
        if first := next(blocks, b"").lstrip(b" \t\r\n"):
            yield from of_objects(file, _records(file, first, blocks, encoding), "line")


def _records(
    file: Input, first: bytes, blocks: Iterator[bytes], encoding: str | None
) -> Iterator[tuple[int, Any, int]]:
    path = file.settings.records or _record_path(file, first, encoding)
    pattern = _pattern(path)
    prefix = path.rpartition("/")[2].rpartition(":")[0]

    def is_record(steps: list[str], its_prefix: str) -> bool:
        is_of_another = prefix and its_prefix not in (prefix, "")
        return not is_of_another and bool(pattern.fullmatch("/".join(["", *steps])))

    parser = _Parser(file, encoding, is_record)
    for block in chain([first], blocks, [b""]):
        parser.feed(block)
        yield from parser.take()
    parent, _, name = path.rpartition("/")
    if file.settings.records is None:
        left_out = [p for p in parser.counts if not f"{path}/".startswith(f"/{'/'.join(p)}/")]
        for other in (p for p in left_out if p[-1] == name or parser.counts[p] > 1):
            raise DataError(
                f"besides {path}, it has /{'/'.join(other)}; choose the rows with `records`, such "
                f"as //{name}"
            )
        if left_out:
            file.notes.append(
                f"its rows are the elements {path}, and the others were left out; `records` sets "
                f"this"
            )
    if not parser.has_records and (others := [p for p in parser.counts if len(p) > 1]):
        is_empty_list = parent and not any(
            _pattern(f"{parent}/*").fullmatch("/".join(["", *p])) for p in others
        )
        if not (
            is_empty_list
            and any(_pattern(parent).fullmatch("/".join(["", *p])) for p in parser.counts)
        ):
            raise DataError(
                f"`records` is {path}, but there is no such element. There is "
                f"/{'/'.join(others[0])}, for one."
            )


def _pattern(path: str) -> re.Pattern[str]:
    """`/shop/orders/order` from the root, or `order` and `//order` anywhere."""
    steps = (
        "[^/]+" if step == "*" else re.escape(step.rpartition(":")[2])
        for step in path.strip("./").split("/")
    )
    is_anchored = path.startswith("/") and not path.startswith("//")
    return re.compile(("/" if is_anchored else ".*/") + "/".join(steps))


def _record_path(file: Input, sample: bytes, encoding: str | None) -> str:
    parser = _Parser(file, encoding, lambda steps, prefix: False)
    parser.feed(sample)
    counts = parser.counts
    path = next(iter(counts), ())
    while counts[path] == 1:
        children = [p for p in counts if p[:-1] == path]
        repeated = [p for p in children if counts[p] > 1]
        holders = [
            p
            for p in children
            if any(other[:-1] == p for other in counts) or p in parser.with_attributes
        ]
        lists = [p for p in holders if any(o[:-1] == p and counts[o] > 1 for o in counts)]
        choices = repeated or (holders if len(holders) == 1 else lists)
        is_bare = len(children) == 1 and path not in parser.with_attributes
        if len(choices) == 1 and (len(path) == 1 or is_bare):
            [path] = choices
        elif len(choices) > 1 or repeated:
            options = " or ".join("/" + "/".join(p) for p in (*choices, path)[:4])
            raise DataError(
                f"it is not clear which elements are the rows; set `records` to {options}"
            )
        else:
            break
    if len(path) == 1 == len(counts) and path not in parser.with_attributes:
        path += ("*",)
    file.found["records"] = found = "/" + "/".join(path)
    return found


@dataclass
class _Element:
    name: str
    content: dict[str, Any]
    is_nil: bool
    texts: list[list[str]] = field(default_factory=lambda: [[]])  # before, between and after
    children: list["_Element"] = field(default_factory=list)

    def value(self) -> Any:
        if not self.content:
            return None if self.is_nil else Written("".join(self.texts[0]))
        texts = ["".join(pieces) for pieces in self.texts]
        count = sum(1 for text in texts if text.strip())
        if not count:
            return self.content
        # Joined, the parts would make a text that is not in the file.
        return {"#text": Written("".join(texts) if count == 1 else self._markup()), **self.content}

    def _markup(self) -> str:
        inner = ((child.name, child._markup()) for child in self.children)
        tags = [f"<{name}>{text}</{name}>" if text else f"<{name}/>" for name, text in inner]
        pairs = zip(self.texts, [*tags, ""], strict=True)
        return "".join(escape("".join(pieces), quote=False) + tag for pieces, tag in pairs)


def _parts(name: str) -> tuple[str, str, str]:
    """Its namespace, its local name and its prefix."""
    namespace, local, prefix, *_ = (*name.split(" "), "") if " " in name else ("", name, "")
    return namespace, local, prefix


def _add(content: dict[str, Any], name: str, value: Any) -> None:
    if name not in content:
        content[name] = value
    elif isinstance(content[name], list):
        content[name].append(value)
    else:
        content[name] = [content[name], value]


class _Parser:
    def __init__(
        self, file: Input, encoding: str | None, is_record: Callable[[list[str], str], bool]
    ) -> None:
        self._file, self._is_record = file, is_record
        self._parser = parser = expat.ParserCreate(encoding, namespace_separator=" ")
        parser.buffer_text = parser.namespace_prefixes = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.CharacterDataHandler = self._characters
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self._refuse_entity
        parser.NotStandaloneHandler = self._note_outside_rules
        self._has_outside_rules = False
        self._steps: list[str] = []
        self._namespaces: dict[tuple[str, ...], str] = {}  # by place
        self._open: list[_Element] = []
        self._done: list[tuple[int, Any, int]] = []
        self._line = self._start_byte = self._fed = 0
        self.has_records = False
        # Of the elements outside records.
        self.counts: Counter[tuple[str, ...]] = Counter()
        self.with_attributes: set[tuple[str, ...]] = set()

    def _refuse_entity(self, *_: object) -> NoReturn:
        raise DataError(
            f"line {self._parser.CurrentLineNumber:,} has an entity of its own, and those are "
            f"never expanded"
        )

    def _note_outside_rules(self) -> int:
        self._has_outside_rules = True
        return 1

    def feed(self, block: bytes) -> None:
        try:
            self._parser.Parse(block, not block)
        except (expat.ExpatError, ValueError, LookupError) as error:
            raise DataError(
                f"it is not valid XML: {error}. If it is not in the encoding that it states, set "
                f"`encoding`."
            ) from None
        self._fed += len(block)
        if self._fed - self._start_byte > self._file.settings.max_record_size + BLOCK_BYTES:
            raise self._file.too_large(
                self._line or self._parser.CurrentLineNumber,
                "; if the records are inside it, set `records`",
            )

    def take(self) -> list[tuple[int, Any, int]]:
        done, self._done = self._done, []
        return done

    def _start(self, name: str, attributes: dict[str, str]) -> None:
        self._steps.append(self._field(name) if self._open else _parts(name)[1])
        if len(self._steps) > MOST_LEVELS:
            raise DataError(
                f"line {self._parser.CurrentLineNumber:,} is nested over {MOST_LEVELS} levels deep"
            )
        if attributes and self._has_outside_rules:
            # The parser would drop an unknown entity in an attribute without a word.
            tag = (self._parser.GetInputContext() or b"").partition(b"<")[2].partition(b"<")[0]
            if set(re.findall(r"&(\w+);", tag.decode("latin-1"))) - set(_PREDEFINED):
                self._refuse_entity()
        nil = next((key for key in attributes if key.startswith(_NIL)), "")
        is_nil = attributes.pop(nil, "") in ("true", "1")
        if not self._open:
            self._line, self._start_byte = (
                self._parser.CurrentLineNumber,
                self._parser.CurrentByteIndex,
            )
            if not self._is_record(self._steps, _parts(name)[2]):
                if len(self.counts) < 10_000:
                    self.counts[tuple(self._steps)] += 1
                    self.with_attributes.update(
                        [tuple(self._steps)] * any(" " not in a for a in attributes)
                    )
                return
        content: dict[str, Any] = {}
        for key, value in attributes.items():
            _add(content, self._field(key, is_attribute=True), Written(value))
        self._open.append(_Element(self._steps[-1], content, is_nil))

    def _field(self, name: str, *, is_attribute: bool = False) -> str:
        namespace, local, prefix = _parts(name)
        is_prefixed = self._file.settings.namespaces == "prefix"
        column = f"{prefix}_{local}" if prefix and is_prefixed else local
        # An attribute with no prefix is in no namespace, even where its element's children are.
        for role in ["@"] * is_attribute + [""] * bool(prefix or not is_attribute):
            if self._namespaces.setdefault((*self._steps, role, column), namespace) != namespace:
                cure = "one needs another prefix" if is_prefixed else "set `namespaces: prefix`"
                raise DataError(
                    f"line {self._parser.CurrentLineNumber:,}: {column!r} comes in two "
                    f"namespaces, whose values would share a column; {cure}"
                )
        return column

    def _characters(self, text: str) -> None:
        if self._open:
            self._open[-1].texts[-1].append(text)

    def _end(self, _: str) -> None:
        name = self._steps.pop()
        if not self._open:
            return
        element = self._open.pop()
        value = element.value()
        if self._open:
            self._open[-1].children.append(element)
            self._open[-1].texts.append([])
            _add(self._open[-1].content, name, value)
            return
        if not isinstance(value, dict):
            value = {name: value} if value and value.strip() else {}
        elif "#text" in value:
            _add(value, name, value.pop("#text"))
        self.has_records = True
        self._done.append((self._line, value, self._parser.CurrentByteIndex - self._start_byte))
