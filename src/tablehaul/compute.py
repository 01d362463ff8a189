"""`pyarrow.compute`, imported at first use. That takes 25 ms, and a plain copy never needs it."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    # Tools that inspect every module ask for names such as `__path__`.
    if name.startswith("_"):
        raise AttributeError(name)
    found = globals()[name] = getattr(import_module("pyarrow.compute"), name)
    return found
