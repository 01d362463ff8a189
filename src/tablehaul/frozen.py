"""Frozen dataclasses that are quick to define.

Before Python 3.13, `dataclass(frozen=True)` compiles six methods for each class, which was a
seventh of tablehaul's start. Here none is compiled.
"""

from collections.abc import Callable
from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(kind: type[T]) -> type[T]:
    kind.__doc__ = kind.__doc__ or kind.__name__  # else one is made from its signature
    made: Any = dataclass(kind, init=False, eq=False, repr=False)
    compared = attrgetter("__class__", *(each.name for each in fields(made) if each.compare))
    methods = {
        "__init__": _initializer(made),
        "__eq__": lambda one, other: (
            compared(one) == compared(other) if type(one) is type(other) else NotImplemented
        ),
        "__hash__": lambda one: hash(compared(one)),
        "__repr__": _spelled,
        "__setattr__": _refuse_change,
        "__delattr__": _refuse_change,
    }
    for name in methods.keys() - vars(kind).keys():
        setattr(kind, name, methods[name])
    return kind


def _initializer(kind: Any) -> Callable[..., None]:
    defaults = {each.name: each.default for each in fields(kind)}
    others: list[Any] = [
        (each.name, each.default_factory) for each in fields(kind) if each.default is MISSING
    ]
    order = list(defaults)
    finish = getattr(kind, "__post_init__", None)

    def initialize(one: Any, /, *values: Any, **named: Any) -> None:
        own = one.__dict__
        own.update(defaults)
        own.update(zip(defaults, values, strict=False), **named)
        if values and named and not named.keys().isdisjoint(order[: len(values)]):
            raise TypeError(f"{kind.__qualname__} got two values for one field")
        if max(len(values), len(own)) > len(defaults):
            raise TypeError(f"{kind.__qualname__} takes only {', '.join(defaults)}")
        for name, make in others:
            if own[name] is MISSING:
                if make is MISSING:
                    raise TypeError(f"{kind.__qualname__} needs {name}")
                own[name] = make()
        if finish:
            finish(one)

    return initialize


def _spelled(one: Any) -> str:
    shown = (f"{each.name}={getattr(one, each.name)!r}" for each in fields(one) if each.repr)
    return f"{type(one).__qualname__}({', '.join(shown)})"


def _refuse_change(one: Any, name: str, value: object = None) -> None:
    raise FrozenInstanceError(f"cannot change {name!r}")
