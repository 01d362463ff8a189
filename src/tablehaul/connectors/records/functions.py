"""Python functions as a source."""

import inspect
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module, util
from importlib.machinery import PathFinder
from pathlib import Path
from types import FunctionType
from typing import Any

from tablehaul.config.tables import TableSettings
from tablehaul.connectors.messages import Selection
from tablehaul.connectors.protocols import Snapshot
from tablehaul.connectors.records.streams import RowSource, Since
from tablehaul.connectors.records.user_code import from_folder, refuse_shadowed_imports
from tablehaul.errors import ConfigError, DriverMustRead, did_you_mean
from tablehaul.schema.names import digest

_importing = threading.RLock()


class Functions(RowSource):
    engine = "python"

    def rows(self, table: str, settings: TableSettings, since: Since) -> Iterable[Any]:
        function = (
            self._find(settings.function)
            if isinstance(settings.function, str)
            else settings.function
        )
        assert function is not None
        takes_since = "since" in inspect.signature(function).parameters
        rows: Iterable[Any] = function(
            **settings.options, **{"since": since} if takes_since else {}
        )
        return rows

    @contextmanager
    def snapshot(self, selection: Selection, readers: int) -> Iterator[Snapshot]:
        found = self._code_of(selection)
        with (
            from_folder(found[1]) if found else nullcontext(),
            super().snapshot(selection, readers) as snapshot,
        ):
            yield snapshot

    def landmark(self, selection: Selection | None) -> str:
        if selection and selection.records and callable(selection.records.settings.function):
            raise DriverMustRead("its function is an object of this process")
        return self.revision(selection) if selection else ""

    def revision(self, selection: Selection) -> str:
        function = selection.records and selection.records.settings.function
        if isinstance(function, FunctionType):
            code = function.__code__
            values = [each for each in code.co_consts if isinstance(each, str | int | float)]
            return digest(code.co_code, code.co_names, values)
        found = self._code_of(selection)
        return digest(found[0].read_bytes()) if found else ""

    def _code_of(self, selection: Selection) -> tuple[Path, Path] | None:
        """The file of a function's module or package, and the folder that it is imported from."""
        reference = selection.records and selection.records.settings.function
        place = reference.rpartition(":")[0] if isinstance(reference, str) else ""
        if place.endswith(".py"):
            file = (self.address.file / place).resolve()
            return (file, file.parent) if file.is_file() else None
        spec = PathFinder.find_spec(place.partition(".")[0]) if place else None
        if not (spec and spec.origin and (file := Path(spec.origin)).is_file()):
            return None
        return file, file.parents[spec.submodule_search_locations is not None]

    def _find(self, reference: str) -> Callable[..., Any]:
        place, _, name = reference.rpartition(":")
        if not place:
            raise ConfigError("write `function` as feeds.py:orders, or as package.module:orders")
        module = self._load_file(place) if place.endswith(".py") else import_module(place)
        function: Callable[..., Any] | None = getattr(module, name, None)
        if not callable(function):
            raise ConfigError(
                f"{place} has no function {name!r}.{did_you_mean(name, vars(module))}"
            )
        return function

    def _load_file(self, place: str) -> Any:
        path = (self.address.file / place).resolve()
        if not path.is_file():
            raise ConfigError(f"there is no file {path}")
        refuse_shadowed_imports(path)
        name = f"_tablehaul_{digest(path)}"
        with _importing:
            if name not in sys.modules:
                spec = util.spec_from_file_location(name, path)
                assert spec is not None and spec.loader is not None
                sys.modules[name] = util.module_from_spec(spec)
                try:
                    spec.loader.exec_module(sys.modules[name])
                except BaseException:
                    del sys.modules[name]
                    raise
        return sys.modules[name]
