"""From a stream of bytes to the records in it, through any compression or zip."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import IO

from tablehaul.errors import DataError, did_you_mean
from tablehaul.formats.base import Format, Input
from tablehaul.formats.compression import compression_of, decompressing, limited
from tablehaul.formats.registry import format_named, format_of, split_extension
from tablehaul.storage.patterns import is_hidden, natural_order

_WORKBOOK_MEMBERS = {"[Content_Types].xml", "mimetype"}


@contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(
            str(error) if str(error).startswith(name) else f"{name}: {error}"
        ) from error
    except (zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
        raise DataError(f"{name}: it cannot be unpacked: {error}") from error


def decompressed(file: Input) -> Input:
    if compression := compression_of(file.head()):
        return replace(
            file, stream=decompressing(file.stream, compression, file.settings.max_expansion)
        )
    return file


def _with_format(file: Input, stated: str | None) -> tuple[Input, Format]:
    file.found["format"] = name = stated or format_of(file.name, file.head())
    return file, format_named(name)


def _members(archive: zipfile.ZipFile) -> list[str]:
    names = sorted(
        (n for n in archive.namelist() if not n.endswith("/") and not is_hidden(n)),
        key=natural_order,
    )
    return [name for name in names if split_extension(name)[1]] or names


@contextmanager
def _opened(file: Input) -> Iterator[Input | zipfile.ZipFile]:
    file = decompressed(file)
    if not file.head().startswith((b"PK\x03\x04", b"PK\x05\x06")):
        yield file
        return
    with file.seekable() as stream, zipfile.ZipFile(stream) as archive:
        is_workbook = _WORKBOOK_MEMBERS & set(archive.namelist())
        stream.seek(0)
        yield replace(file, stream=stream) if is_workbook else archive


def unpacked(file: Input) -> Iterator[IO[bytes]]:
    """Its content, or that of each file in it."""
    with _opened(file) as content:
        if isinstance(content, Input):
            yield content.stream
            return
        for member in map(content.getinfo, _members(content)):
            if not member.flag_bits & 1:
                with content.open(member) as stream:
                    yield stream


def tables_in(file: Input) -> dict[str, dict[str, str]]:
    """A workbook's sheets or a zip's files, each with the setting that chooses it."""
    with blaming(file.name), _opened(file) as content:
        if isinstance(content, Input):
            sheets = _with_format(content, None)[1].parts(content)
            return {name: {"sheet": name} for name in sheets}
        members = _members(content)
        stems = [split_extension(name.rpartition("/")[2])[0] for name in members]
        names = stems if len(set(stems)) == len(stems) else members
        return {name: {"member": member} for name, member in zip(names, members, strict=True)}


def contents(file: Input, format: str | None) -> Iterator[tuple[Input, Format]]:
    """Each is open until the next is asked for."""
    with _opened(file) as content:
        if isinstance(content, Input):
            yield _with_format(content, format)
            return
        for name in _chosen(content, file.settings.member):
            member = content.getinfo(name)
            if member.flag_bits & 1:
                raise DataError("it is protected by a password")
            with content.open(member) as packed:
                stream = limited(
                    packed, partial(int, member.compress_size), file.settings.max_expansion
                )
                inner = Input(f"{file.name}/{name}", stream, file.settings, file.names)
                yield _with_format(decompressed(inner), format)


def _chosen(archive: zipfile.ZipFile, pattern: str | None) -> list[str]:
    members = _members(archive)
    if pattern is None and len(members) != 1:
        raise DataError(
            f"choose among its {len(members)} files with `member`, which may be a pattern: "
            f"{', '.join(members[:5])}"
        )
    chosen = (
        [pattern]
        if pattern in archive.namelist()
        else [n for n in members if fnmatchcase(n, pattern or "*")]
    )
    if not chosen:
        raise DataError(f"it has no file {pattern!r}.{did_you_mean(str(pattern), members)}")
    return [str(name) for name in chosen]
