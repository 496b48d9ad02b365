"""A query's result."""

from __future__ import annotations

import importlib.util
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    import pandas
    import polars

    from . import _native

_SHOWN_ROWS = 20
_SHOWN_CHARACTERS = 80


class Row(tuple[Any, ...]):
    """A tuple whose values can also be had by name, as `row["status"]` or `row.status`. `dict(row)` works too."""

    __slots__ = ()
    _positions: ClassVar[dict[str, int]] = {}

    def keys(self) -> list[str]:
        """The columns' names."""
        return list(self._positions)

    def __getitem__(self, key: Any) -> Any:
        return super().__getitem__(self._positions[key] if isinstance(key, str) else key)

    def __getattr__(self, name: str) -> Any:
        if name not in self._positions:
            raise AttributeError(f"the result has no column {name!r}")
        return self[name]

    def __repr__(self) -> str:
        return f"Row({', '.join(f'{name}={self[name]!r}' for name in self._positions)})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled_row, (self._positions, tuple(self))


def _row_class(positions: dict[str, int]) -> type[Row]:
    # A column named `count` or `index` takes the place of the tuple's method.
    members: dict[str, Any] = {name: property(operator.itemgetter(name)) for name in ("count", "index") if name in positions}
    return type("Row", (Row,), members | {"__slots__": (), "_positions": positions})


def _unpickled_row(positions: dict[str, int], values: tuple[Any, ...]) -> Row:
    return _row_class(positions)(values)


class Result:
    """A whole result, held in memory as Arrow. Any library that takes Arrow's stream protocol reads it without a copy."""

    def __init__(self, table: _native.Table) -> None:
        self._table = table

    @property
    def columns(self) -> list[str]:
        """The columns' names."""
        return self._table.names

    def rows(self) -> list[Row]:
        """The rows, as Python's own values. JSON columns are text."""
        return self._first(len(self))

    def to_pandas(self) -> pandas.DataFrame:
        """A pandas frame. With pyarrow installed it is made from the Arrow data, which is much faster."""
        import pandas

        if importlib.util.find_spec("pyarrow") is None:
            return pandas.DataFrame.from_records(self.rows(), columns=self.columns)
        import pyarrow

        return pyarrow.table(self).to_pandas()

    def to_polars(self) -> polars.DataFrame:
        """A Polars frame."""
        import polars

        return polars.DataFrame(self)

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.stream()

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows())

    def __repr__(self) -> str:
        lines = self._preview()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        lines.insert(1, ["-" * width for width in widths])
        table = ["  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip() for line in lines]
        return "\n".join([*table, f"({self._count()})"])

    def _repr_html_(self) -> str:
        import html

        def line(cells: list[str], tag: str) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

        header, *rows = self._preview()
        return f"<table><thead>{line(header, 'th')}</thead><tbody>{''.join(line(row, 'td') for row in rows)}</tbody></table><p>{self._count()}</p>"

    def _first(self, count: int) -> list[Row]:
        row = _row_class({name: position for position, name in enumerate(self.columns)})
        return list(map(row, zip(*self._table.columns(count), strict=True)))

    def _preview(self) -> list[list[str]]:
        return [[_shown(value) for value in line] for line in [self.columns, *self._first(_SHOWN_ROWS)]]

    def _count(self) -> str:
        return f"the first {_SHOWN_ROWS} of {len(self):,} rows" if len(self) > _SHOWN_ROWS else f"{len(self)} row{'' if len(self) == 1 else 's'}"


def _shown(value: object) -> str:
    """On one line, with the characters that would command a terminal spelled out."""
    text = "" if value is None else str(value)
    if len(text) > _SHOWN_CHARACTERS:
        text = text[:_SHOWN_CHARACTERS] + "…"
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in text)
