"""From one column's settings to the type that it gets, and what is done to its values."""

import re
from dataclasses import replace
from datetime import datetime

import pyarrow as pa

from tablehaul.config.tables import ColumnSettings, TableSettings
from tablehaul.engine.job import Job
from tablehaul.engine.route import Route
from tablehaul.errors import ConfigError
from tablehaul.schema import shapes
from tablehaul.schema.fitting import Wanted
from tablehaul.schema.shapes import Shape
from tablehaul.schema.tables import Column, Table
from tablehaul.schema.types import BINARY, INSTANT, LOCAL_TIME, TEXT, ValueType, holds
from tablehaul.spelling import moments
from tablehaul.spelling.printing import as_text
from tablehaul.spelling.reading import family_of, suits


def _type_by_source_type(column: Column, settings: TableSettings) -> str | None:
    """By the type's full name, or else by its name without sizes."""
    rules = {_plain_name(name): type for name, type in settings.types.items()}
    names = [_plain_name(name) for name in (str(column.type), _own_name(column)) if name]
    names += [re.sub(r"\(.*\)", "", name) for name in names]
    return next(filter(None, map(rules.get, names)), None)


def _own_name(column: Column) -> str | None:
    return None if column.type.native else shapes.name_of(column.type)


def _plain_name(name: str) -> str:
    name = re.sub(r"\s|without time zone", "", name.lower())
    name = re.sub(r"(\(.*\))?withtimezone", r"tz\1", name)
    return re.sub("^numeric", "decimal", name.replace("charactervarying", "varchar"))


def describe_idle_types(job: Job, table: Table) -> list[str]:
    """Inherited ones need not suit every table."""
    if not (job.own and job.own.types) or any(
        _type_by_source_type(c, job.own) for c in table.columns
    ):
        return []
    known = ", ".join(sorted({_own_name(c) or str(c.type) for c in table.columns}))
    return [f"`types` has no effect, since its columns' types are: {known}"]


def _type_by_format(own: ColumnSettings) -> ValueType:
    family = family_of(own.format) if own.format else "moment"
    type = moments.type_of(own.format) if own.format and family == "moment" else None
    if family == "boolean":
        return ValueType(pa.bool_())
    if own.timezone and family == "moment":
        return ValueType(INSTANT)
    if type is None:
        raise ConfigError("its `format` needs a `type`")
    return type


def shaped(
    route: Route, column: Column, name: str, own: ColumnSettings, load_time: datetime
) -> Wanted:
    settings = route.job.settings
    named = own.type or (None if own.adds_a_column else _type_by_source_type(column, settings))
    if not (named or own.model_fields_set):
        return Wanted(column, name, column.type)
    declared = (
        route.destination.resolve_type(own.destination_type) if own.destination_type else None
    )
    type = shapes.named_type(named) if named else None
    edits = Shape(TEXT, strip=own.strip, cut=own.cut, transform=own.transform, if_null=own.if_null)
    if own.mask:
        shape = _masked(column.type, type, own, edits, has_key=bool(settings.mask_key))
    elif own.row_hash:
        shape = Shape(shapes.HASHED, constant=True, is_row_hash=True)
    elif own.load_time:
        shape = _load_time(own, edits, load_time)
    elif own.time_format or own.write_timezone:
        shape = replace(
            _rewriting_times(own, edits),
            default_date=_default_date(own),
            format=own.format,
            timezone=own.timezone,
            if_zero_date=own.if_zero_date,
            parses=True,
        )
    else:
        if declared and not holds(declared, type or column.type):
            # Its values are checked against it here, where a message can name the row.
            type = declared
        edits = replace(edits, default_date=_default_date(own))
        return Wanted(column, name, *_converted(column, type, own, edits), declared)
    return Wanted(column, name, shape.type, shape, declared)


def _default_date(own: ColumnSettings) -> str | None:
    return str(own.default_date) if own.default_date else None


def _is_measured(type: ValueType) -> bool:
    """Its values decide what it becomes."""
    return type.kind in ("number", "array", "dynamic")


def _masked(
    natural: ValueType, type: ValueType | None, own: ColumnSettings, edits: Shape, *, has_key: bool
) -> Shape:
    if own.mask == "null":
        return Shape(
            type or (TEXT if _is_measured(natural) else natural), constant=True, mask="null"
        )
    if own.mask == "hash" and not has_key:
        raise ConfigError("`mask: hash` needs a `mask_key`, such as ${MASK_KEY}")
    return replace(edits, type=shapes.HASHED if own.mask == "hash" else TEXT, mask=own.mask)


def _rewriting_times(own: ColumnSettings, edits: Shape) -> Shape:
    type = TEXT if own.time_format else ValueType(LOCAL_TIME)
    return replace(edits, type=type, write_format=own.time_format, write_zone=own.write_timezone)


def _load_time(own: ColumnSettings, edits: Shape, moment: datetime) -> Shape:
    type, value = ValueType(INSTANT), pa.array([moment], INSTANT)
    if own.time_format or own.write_timezone:
        rewriting = _rewriting_times(own, edits)
        type, value = rewriting.type, shapes.rewritten(value, rewriting)
    return Shape(type, constant=True, value=as_text(value)[0].as_py(), is_load_time=True)


def _converted(
    column: Column, type: ValueType | None, own: ColumnSettings, edits: Shape
) -> tuple[ValueType, Shape | None]:
    """With no shape, the source reads it as that type."""
    natural = column.type
    if type and own.format and not suits(own.format, type.arrow):
        raise ConfigError(f"its `format` is not one for {type}")
    needs_text = edits.needs_text or own.if_zero_date is not None or own.value is not None
    if column.is_written and not needs_text:
        return type or natural, edits if own.if_null is not None else None
    if own.format or own.timezone:
        type = type or _type_by_format(own)
        edits = replace(edits, format=own.format, timezone=own.timezone)
    is_edited = edits != Shape(TEXT) or own.if_zero_date is not None
    if own.value is None and not is_edited and type in (None, TEXT, BINARY):
        return type or natural, None
    if type is None and own.value is None and own.if_zero_date is None and not edits.needs_text:
        return natural, edits
    if type is None:
        is_text = _is_measured(natural) or own.strip or own.cut or own.transform
        type = TEXT if is_text else replace(natural, native=None)
    if own.cut and type == TEXT:
        type = ValueType(pa.string(), length=own.cut)
    if not shapes.can_be_parsed(type):
        raise ConfigError(f"values cannot be made into {type}; add `type: text`")
    for text in (own.value, own.if_null, own.if_zero_date):
        shapes.literal(text, type)
    if own.value is not None:
        return type, Shape(type, constant=True, value=own.value)
    return type, replace(edits, type=type, if_zero_date=own.if_zero_date, parses=True)
