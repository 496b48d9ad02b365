"""The exceptions. Each class says what a caller can do about it."""

from __future__ import annotations


class Error(Exception):
    """The base of runlog's exceptions. `hint` is the way out, where one is known."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __init_subclass__(cls) -> None:
        if cls.__module__ == __name__:
            cls.__module__ = "runlog"

    def __str__(self) -> str:
        return f"{self.message}\n  {self.hint}" if self.hint else self.message


class Paused(Error):
    """The resource is paused, so the job was not run. `runlog resume` allows it."""


class BadInput(Error):
    """A record or file was refused, and nothing was written. Fix the input."""


class TooLarge(Error):
    """The input or the query is past a stated limit, and nothing was written."""


class BadQuery(Error):
    """The SQL is wrong or not allowed, or it failed on the data."""


class BadSettings(Error):
    """A setting, URL, token or credential is wrong."""


class NotFound(Error):
    """The store, or a file in it, does not exist."""


class Unavailable(Error):
    """The store or the server did not do what was asked, and nothing was committed. Try again."""


class OutcomeUnknown(Error):
    """The answer to a commit was lost. Repeat the call with the same `batch_id`."""


class Corrupt(Error):
    """Stored data is damaged. `runlog verify` names it."""


class Unsupported(Error):
    """The store was written by a newer runlog."""


def of_kind(kind: str, message: str, hint: str | None) -> Error:
    """The exception for a Rust `ErrorKind`."""
    classes = {known.__name__: known for known in Error.__subclasses__() if known.__module__ == "runlog"}
    return classes.get(kind, Error)(message, hint)
