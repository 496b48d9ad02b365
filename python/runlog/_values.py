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


_strict = json.JSONEncoder(default=_for_json, separators=(",", ":"))
_lenient = json.JSONEncoder(default=_for_json_or_text, separators=(",", ":"))


def as_json(value: object) -> str:
    """For recording, which takes any value. One that has no JSON form is named."""
    try:
        return _lenient.encode(value)
    except Exception:
        return json.dumps(f"<{type(value).__name__}>")


def as_lines(records: Iterable[Mapping[str, Any]]) -> bytes:
    """JSON Lines, in which a record's line is its number."""
    lines = []
    for number, record in enumerate(records, 1):
        try:
            if not isinstance(record, Mapping):
                raise TypeError(f"expected a dict, and found {type(record).__name__}")
            lines.append(_strict.encode(record) + "\n")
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
