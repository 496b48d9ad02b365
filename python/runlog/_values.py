"""Python's many kinds of value, as the few that runlog takes."""

from __future__ import annotations

import datetime
import json
import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from ._errors import BadInput


def _is_a(value: object, module: str, name: str) -> bool:
    """Does not import the module: if nobody has, no value is of its types."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _plain(value: Any) -> Any:
    """The plain Python value of one that stands for it."""
    if _is_a(value, "numpy", "datetime64") or _is_a(value, "numpy", "timedelta64"):
        # In nanoseconds, it would become a bare number.
        return value.astype(value.dtype.kind + "8[us]").tolist()
    if _is_a(value, "numpy", "generic") or _is_a(value, "numpy", "ndarray"):
        return value.tolist()
    if _is_a(value, "enum", "Enum"):
        return value.value
    if _is_a(value, "uuid", "UUID") or isinstance(value, os.PathLike):
        return str(value)
    if isinstance(value, (set, frozenset, tuple)):
        return list(value)
    pandas = sys.modules.get("pandas")
    return None if pandas and (value is pandas.NaT or value is pandas.NA) else value


def _for_json(value: Any) -> Any:
    if (plain := _plain(value)) is not value:
        return plain
    if isinstance(value, (datetime.date, datetime.time)):
        return value.isoformat()
    if isinstance(value, datetime.timedelta):
        return value.total_seconds()
    if isinstance(value, Mapping):
        return dict(value)
    if _is_a(value, "decimal", "Decimal"):
        # Digits that a float would change are kept as text.
        exact = [number for number in (int(value), float(value)) if type(value)(str(number)) == value] if value.is_finite() else []
        return exact[0] if exact else str(value)
    raise TypeError(f"a value of type {type(value).__name__} has no JSON form")


def _for_json_or_text(value: Any) -> Any:
    try:
        return _for_json(value)
    except TypeError:
        return str(value)


_strict = json.JSONEncoder(default=_for_json, separators=(",", ":"), allow_nan=False, ensure_ascii=False)
_lenient = json.JSONEncoder(default=_for_json_or_text, separators=(",", ":"), allow_nan=False, ensure_ascii=False)


def _encoded(value: object, encoder: json.JSONEncoder) -> str:
    """NaN, which is how pandas says that a value is missing, becomes null. Infinity becomes its name."""
    try:
        text = encoder.encode(value)
    except ValueError:
        with_constants = json.dumps(value, default=encoder.default)
        text = encoder.encode(json.loads(with_constants, parse_constant=lambda name: None if name == "NaN" else name))
    return as_text(text)


def as_text(value: object) -> str:
    """A file's name may hold bytes that are not UTF-8. Each becomes a question mark."""
    text = str(value)
    return text if text.isascii() else text.encode(errors="replace").decode()


def as_json(value: object) -> str:
    """For recording, which takes any value. One that has no JSON form is named."""
    try:
        return _encoded(value, _lenient)
    except Exception:
        return json.dumps(f"<{type(value).__name__}>")


def as_stream(table: Any) -> object:
    """The capsule of a table's Arrow stream."""
    if _is_a(table, "polars", "DataFrame"):
        table = table.cast({name: _without_null_type(kind) for name, kind in table.schema.items()})
    return table.__arrow_c_stream__()


def as_table(table: Any) -> object:
    """The capsule of a frame's Arrow stream, or a file's path or URL."""
    if hasattr(table, "__arrow_c_stream__"):
        return as_stream(table)
    if isinstance(table, (str, os.PathLike)):
        return os.path.expanduser(os.fsdecode(table))
    raise TypeError(f"a table must be a frame or the path of a file, and not a {type(table).__name__}")


def _without_null_type(kind: Any) -> Any:
    """Polars exports a column of nothing but None with a buffer that Arrow's specification does not allow."""
    polars = sys.modules["polars"]
    if isinstance(kind, polars.Struct):
        return polars.Struct({field.name: _without_null_type(field.dtype) for field in kind.fields})
    if isinstance(kind, polars.List):
        return polars.List(_without_null_type(kind.inner))
    return polars.String if kind == polars.Null else kind


def as_lines(records: Iterable[Mapping[str, Any]]) -> bytes:
    """JSON Lines, in which a record's line is its number."""
    lines = []
    for number, record in enumerate(records, 1):
        try:
            if not isinstance(record, Mapping):
                raise TypeError(f"expected a dict, and found {type(record).__name__}")
            lines.append(_encoded(record, _strict) + "\n")
        except (TypeError, ValueError) as error:
            raise BadInput(f"records:{number}: {error}", "nothing was written") from None
    return "".join(lines).encode()


def parameter(value: Any) -> Any:
    """As elsewhere in runlog, a time with no zone is in UTC."""
    value = _plain(value)
    if isinstance(value, list):
        return [parameter(item) for item in value]
    if isinstance(value, datetime.datetime):
        return value.replace(tzinfo=datetime.timezone.utc) if value.utcoffset() is None else value.astimezone(datetime.timezone.utc)
    return value
