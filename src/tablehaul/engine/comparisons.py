"""Finding the comparisons in which a query uses `cursor.old` or `cursor.new`.

The queries that are made here only count rows. None is ever loaded from.
"""

import re
from collections.abc import Callable, Iterator

from tablehaul.connectors.protocols import Quoting
from tablehaul.frozen import frozen

_SIGNS = frozenset({"<", "<=", ">", ">=", "between"})
_OPENING, _CLOSING = ("(", "case"), (")", "end")
_ENDS_A_CONDITION = re.compile(
    ",|and|or|select|distinct|from|where|on|having|qualify|group|order|limit|offset|fetch|window"
    "|by|union|intersect|except|minus|join|inner|cross|natural|outer|option|when|then|else|as"
)
_JOIN_SIDES = ("left", "right", "full")  # also names of functions


@frozen
class Comparison:
    text: str
    other_side: str | None  # what the bound is compared with, if that is one value


def rewritten(
    query: str, with_other_bounds: str, quoting: Quoting, rewrite: Callable[[Comparison], str]
) -> str:
    """The bounds are where the two texts differ, so it does not matter how they were printed."""
    words, others = (_Words(text, quoting) for text in (query, with_other_bounds))
    if len(words.plain) != len(others.plain):
        return query
    bounds = [at for at, word in enumerate(words.plain) if word != others.plain[at]]
    for at in bounds:  # which grows meanwhile
        bounds += [use for use in words.uses_of_alias(at) if use not in bounds]
    found = dict(filter(None, map(words.comparison_around, bounds)))
    pieces, done = [], 0
    for (start, end), comparison in sorted(found.items(), key=lambda item: item[0]):
        if start >= done:
            pieces += [query[done:start], f"({rewrite(comparison)})"]
            done = end
    return "".join([*pieces, query[done:]])


class _Words:
    def __init__(self, sql: str, quoting: Quoting) -> None:
        pattern = (
            rf"(?s)(?P<comment>{quoting.comment_pattern})|{quoting.quoted_pattern}"
            r"|\.?\w+|->>?|<=?>|=>|<<|>>|[<>]=?|\S"
        )
        self._sql = sql
        self._found = [word for word in re.finditer(pattern, sql) if not word["comment"]]
        self.plain = [word[0].lower() for word in self._found]
        self._partner: dict[int, int] = {}
        self._inner_ands: set[int] = set()
        opened, betweens = [], []
        for at, word in enumerate(self.plain):
            if word in _OPENING:
                opened.append(at)
            elif word in _CLOSING and opened and self._closes(opened[-1], word):
                self._partner |= {(start := opened.pop()): at, at: start}
            elif word == "between":
                betweens.append(len(opened))
            elif word == "and" and betweens[-1:] == [len(opened)]:
                betweens.pop()
                self._inner_ands.add(at)

    def _closes(self, start: int, word: str) -> bool:
        return _OPENING.index(self.plain[start]) == _CLOSING.index(word)

    def uses_of_alias(self, at: int) -> list[int]:
        """As of `start` in `WITH since AS (SELECT {{ cursor.old }} AS start)`."""
        for first, last in self._conditions_around(at):
            if self._signs(first, last):
                break
            if self.plain[first - 1] in ("select", ","):
                name = last + 2 if self.plain[last + 1 : last + 2] == ["as"] else last
                alias = self.plain[name]
                if name > at and (alias.isidentifier() or alias[0] in '"`['):
                    later = range(name + 1, len(self.plain))
                    return [n for n in later if self.plain[n].lstrip(".") == alias]
        return []

    def comparison_around(self, at: int) -> tuple[tuple[int, int], Comparison] | None:
        """With its place in the text."""
        for first, last in self._conditions_around(at):
            if signs := self._signs(first, last):
                break
        else:
            return None
        start, end = (first, signs[0] - 1) if at > signs[0] else (signs[0] + 1, last)
        start, end = start + (self.plain[start] == "not"), end - (self.plain[end] == "not")
        is_list = self._partner.get(start) == end and any(
            self.plain[n] == "," for n in self._outermost(start + 1, end - 1)
        )
        is_one_value = not is_list and (at > signs[0] or self.plain[signs[0]] != "between")
        if self.plain[first - 2 : first] == ["not", "("] and self._partner[first - 1] == last + 1:
            first, last = first - 2, last + 1
        whole, other = self._span(first, last), self._span(start, end)
        other_side = self._sql[slice(*other)] if is_one_value else None
        return whole, Comparison(self._sql[slice(*whole)], other_side)

    def _span(self, first: int, last: int) -> tuple[int, int]:
        return self._found[first].start(), self._found[last].end()

    def _outermost(self, first: int, last: int) -> Iterator[int]:
        while first <= last:
            yield first
            first = self._partner.get(first, first) + 1

    def _signs(self, first: int, last: int) -> list[int]:
        return [at for at in self._outermost(first, last) if self.plain[at] in _SIGNS]

    def _conditions_around(self, at: int) -> Iterator[tuple[int, int]]:
        """From the innermost outward."""
        brackets = [(start, end) for start, end in self._partner.items() if start < at < end]
        for first, last in [(at, at), *sorted(brackets, reverse=True)]:
            while first > 0 and not self._ends(first - 1, _OPENING):
                first = self._partner.get(first - 1, first - 1)
            while last + 1 < len(self.plain) and not self._ends(last + 1, _CLOSING):
                last = self._partner.get(last + 1, last + 1)
            yield first, last

    def _ends(self, at: int, brackets: tuple[str, ...]) -> bool:
        word = self.plain[at]
        if word in _JOIN_SIDES:
            return self.plain[at + 1 : at + 2] != ["("]
        is_bracket = word in brackets and at in self._partner
        return is_bracket or bool(_ENDS_A_CONDITION.fullmatch(word) and at not in self._inner_ands)
