"""A run in progress, and which one a piece of code is in."""

from __future__ import annotations

import contextvars
import datetime
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Mapping
from types import TracebackType
from typing import TYPE_CHECKING, Any, TypeVar

from ._errors import Paused
from ._process import is_from_signal_handler, never_failing, warn, warn_unstored
from ._values import as_json, as_text

if TYPE_CHECKING:
    from . import _native

T = TypeVar("T")

# Shells report death by SIGINT and SIGTERM with these.
_CANCELLED_CODES = (130, 143)

_in_context: contextvars.ContextVar[Run | None] = contextvars.ContextVar("runlog", default=None)
# A new thread starts with an empty context, so one that has no run of its own joins the main thread's.
_in_main_thread: Run | None = None


def current_run() -> Run | None:
    """The innermost run that is going in this thread or task. A thread that has none is in the main thread's."""
    run = _in_context.get() or _in_main_thread
    while run is not None and run._has_ended:
        run = run._outer
    return run


class Run:
    """One run of a job. Get it from `Log.run`, and enter it once, by `with` or `async with`."""

    def __init__(
        self,
        client: _native.Client,
        resource: str,
        *,
        name: str | None = None,
        run_id: str | None = None,
        reads: str | Iterable[str] = (),
        writes: str | Iterable[str] = (),
        attributes: Mapping[str, Any] | None = None,
        heartbeat: datetime.timedelta | None = None,
        environment: str | None = None,
        period_start: datetime.date | str | None = None,
    ) -> None:
        self._kind, _, self._resource_id = as_text(resource).partition("/")
        if not self._kind.strip() or not self._resource_id.strip():
            raise ValueError(f"{resource!r} is not TYPE/ID, such as sync/orders")
        if heartbeat is not None and not (isinstance(heartbeat, datetime.timedelta) and heartbeat.days >= 0):
            raise ValueError("heartbeat must be a timedelta that is not negative")
        self._client, self._heartbeat = client, heartbeat
        self._name = None if name is None else as_text(name)
        self._id = None if run_id is None else as_text(run_id).strip() or None
        self._environment = None if environment is None else as_text(environment)
        period = period_start.isoformat() if isinstance(period_start, datetime.date) else period_start
        self._period_start = client.period_start(period) if period else None
        self._attributes = dict(attributes or {})
        for key, datasets in (("reads", reads), ("writes", writes)):
            if names := [datasets] if isinstance(datasets, str) else list(datasets):
                self._attributes[key] = names
        self._native: _native.Run | None = None
        self._outer: Run | None = None
        self._has_begun = self._has_ended = False

    @property
    def id(self) -> str | None:
        """Its `run_id`, once it has started."""
        return self._id

    def metric(self, name: str, value: object) -> None:
        """Sets a metric of the outcome. `rows`, `rows_rejected` and `duration_ms` also fill the columns of `runs`."""
        if self._native and self._native.is_ours and not self._has_ended:
            self._native.metric(str(name), as_json(value))
        else:
            warn(f"the metric {name} is not recorded, as this process is not running {self._kind}/{self._resource_id}")

    def __repr__(self) -> str:
        return f"<runlog.Run {self._kind}/{self._resource_id} {self._id}>"

    def __enter__(self) -> Run:
        self._begin()
        self._start(self._admit())
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._finish(error):
            self._flush()

    async def __aenter__(self) -> Run:
        self._begin()
        self._start(await _off_the_loop(self._admit))
        return self

    async def __aexit__(self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._finish(error):
            await _off_the_loop(self._flush)

    def _begin(self) -> None:
        if self._has_begun:
            raise RuntimeError("a run can be entered once; call log.run() again")
        self._has_begun = True
        self._outer = current_run()
        if self._outer:
            self._period_start = self._period_start or self._outer._period_start
            if self._environment is None and self._outer._client is self._client:
                self._environment = self._outer._environment

    def _admit(self) -> _native.Admitted | None:
        with never_failing():
            return self._client.admit(self._kind, self._resource_id, self._environment)
        return None

    def _start(self, admitted: _native.Admitted | None) -> None:
        global _in_main_thread
        if admitted and not admitted.lets_run:
            raise Paused(admitted.notice or "")
        if admitted:
            warn(admitted.notice, admitted.notice and admitted.notice.partition(": ")[0])
            with never_failing():
                self._native = self._client.start_run(
                    admitted,
                    kind=self._kind,
                    id=self._resource_id,
                    name=self._name,
                    run_id=self._id,
                    parent_run_id=self._outer.id if self._outer else None,
                    environment=self._environment,
                    period_start=self._period_start,
                    attributes=[(as_text(key), as_json(value)) for key, value in self._attributes.items()],
                    heartbeat=self._heartbeat,
                )
                self._id = self._native.id
        _in_context.set(self)
        # Of several tasks on the main thread, none has more claim to other threads than the rest.
        if threading.current_thread() is threading.main_thread() and not _is_in_event_loop():
            _in_main_thread = self

    def _finish(self, error: BaseException | None) -> bool:
        """Records the outcome. Returns whether to wait for the store, which a run within another of the same log leaves to that."""
        global _in_main_thread
        self._has_ended = True
        if _in_context.get() is self:
            _in_context.set(self._outer)
        if _in_main_thread is self:
            _in_main_thread = self._outer
        if not self._native or not self._native.is_ours:
            return False
        status = _status(error)
        if error is None or status == "completed":
            self._native.finish(status, None, None)
        else:
            self._native.finish(status, "".join(traceback.format_exception_only(error)).strip(), formatted(error))
        outer = self._outer
        return not (outer and not outer._has_ended and outer._client is self._client and outer._native and outer._native.is_ours)

    def _flush(self) -> None:
        with never_failing():
            warn_unstored(self._client.flush())


def formatted(error: BaseException) -> str:
    """The traceback, as Python prints it."""
    return "".join(traceback.format_exception(error)).strip()


def _status(error: BaseException | None) -> str:
    if error is None:
        return "completed"
    import signal

    asyncio = sys.modules.get("asyncio")
    if isinstance(error, (KeyboardInterrupt, GeneratorExit, Paused)) or (asyncio and isinstance(error, asyncio.CancelledError)):
        return "cancelled"
    if is_from_signal_handler(error, signal.SIGTERM, signal.SIGINT):
        return "cancelled"
    if isinstance(error, SystemExit):
        if error.code is None or error.code == 0:
            return "completed"
        if error.code in _CANCELLED_CODES:
            return "cancelled"
    return "failed"


def _is_in_event_loop() -> bool:
    asyncio = sys.modules.get("asyncio")
    try:
        return asyncio is not None and asyncio.get_running_loop() is not None
    except RuntimeError:
        return False


async def _off_the_loop(wait: Callable[[], T]) -> T:
    """Lets other tasks go on meanwhile. It has a thread of its own, since the job's executor may be busy or shut down."""
    if not _is_in_event_loop():
        return wait()
    import asyncio
    from concurrent.futures import Future

    result: Future[T] = Future()
    result.set_running_or_notify_cancel()

    def work() -> None:
        try:
            result.set_result(wait())
        except BaseException as error:
            result.set_exception(error)

    try:
        threading.Thread(target=work, name="runlog").start()
    except RuntimeError:
        # Python starts no threads once it has begun to exit.
        work()
    return await asyncio.wrap_future(result)
