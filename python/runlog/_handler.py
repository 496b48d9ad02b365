"""The bridge from `logging`."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from ._process import never_failing, warn_unstored
from ._run import current_run, formatted
from ._values import as_json

if TYPE_CHECKING:
    from . import _native

_FIELDS = frozenset(vars(logging.LogRecord("", 0, "", 0, "", None, None)))
# Other handlers' formatters add these.
_NOT_EXTRA = _FIELDS | {"message", "asctime"}


class Handler(logging.Handler):
    """Stores each record as a `log` event of the current run. Get it from `Log.handler`."""

    def __init__(self, client: _native.Client, level: int | str = logging.NOTSET) -> None:
        super().__init__(level)
        self._client = client

    def emit(self, record: logging.LogRecord) -> None:
        """Buffers the record. It does not wait for the store."""
        try:
            run = current_run()
            error = record.exc_info[1] if record.exc_info else None
            self._client.log(
                run._native if run else None,
                record.created,
                record.levelno or 0,
                record.levelname,
                record.name or "",
                record.filename,
                record.lineno or 0,
                self._formatted(record) if self.formatter else record.getMessage(),
                record.exc_text or record.stack_info if error is None else formatted(error),
                _extra(record) if len(vars(record)) > len(_FIELDS) else None,
            )
        except Exception:
            self.handleError(record)

    def _formatted(self, record: logging.LogRecord) -> str:
        """Without the traceback, which has a column of its own."""
        text = self.format(record)
        return text.removesuffix(f"\n{record.exc_text}") if record.exc_text else text

    def flush(self) -> None:
        """Waits until the records are stored, or for as long as a run would."""
        with never_failing():
            warn_unstored(self._client.flush())


def _extra(record: logging.LogRecord) -> str | None:
    fields = vars(record)
    names = fields.keys() - _NOT_EXTRA
    return as_json({name: fields[name] for name in sorted(names)}) if names else None
