"""What happens once for the whole process: warnings, and the last flush."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import time
from collections.abc import Iterator

_REPEAT_AFTER_SECONDS = 600
_warned_at: dict[str, float] = {}


def warn(text: str | None, topic: str | None = None) -> None:
    """Does not use `warnings` or `logging`, which a job may have set to raise, or to come back here.

    A failure's text differs each time, so `topic` is what it must not repeat.
    """
    if text is None:
        return
    topic, now = topic or text, time.monotonic()
    if topic not in _warned_at or now - _warned_at[topic] > _REPEAT_AFTER_SECONDS:
        _warned_at[topic] = now
        with contextlib.suppress(Exception):
            sys.stderr.write(f"runlog: warning: {text}\n")


def warn_unstored(text: str | None) -> None:
    """For the answer of a flush, which ends with what became of the events."""
    warn(text, text and text.rpartition("; ")[2])


@contextlib.contextmanager
def never_failing() -> Iterator[None]:
    """Recording must not break the job. What the job's own signal handlers raise, such as a time-out, is not ours to hide."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        if is_from_signal_handler(error):
            raise
        warn(f"the job cannot be recorded: {error}")


def is_from_signal_handler(error: BaseException, *numbers: int) -> bool:
    """Whether the job's handler of one of these signals, or else of any, raised it."""
    import signal
    import traceback

    handlers = [signal.getsignal(number) for number in numbers or signal.valid_signals()]
    # A handler may be a `functools.partial`.
    codes = [getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers]
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(error.__traceback__))


def on_first_event(warning: str | None) -> None:
    """The native module calls this when a log first records something in this process."""
    warn(warning)
    # A child of `multiprocessing` runs its finalizers, and not what is registered with `atexit`.
    multiprocessing = sys.modules.get("multiprocessing")
    if multiprocessing and multiprocessing.parent_process():
        from multiprocessing.util import Finalize

        Finalize(None, _finish, exitpriority=-100)


@atexit.register
def _finish() -> None:
    if native := sys.modules.get("runlog._native"):
        with never_failing():
            for warning in native.finish():
                warn_unstored(warning)


def _hold_threads(is_held: bool) -> None:
    if native := sys.modules.get("runlog._native"):
        native.hold(is_held)


os.register_at_fork(before=lambda: _hold_threads(True), after_in_parent=lambda: _hold_threads(False))
