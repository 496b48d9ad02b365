"""A store or a server, and what can be done with it."""

from __future__ import annotations

import datetime
import functools
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, cast

from ._check import Checked, checked_from
from ._handler import Handler
from ._process import warn_unstored
from ._result import Result
from ._run import Run
from ._values import as_lines, as_stream, as_table, parameter

Function = TypeVar("Function", bound=Callable[..., Any])


class ArrowStream(Protocol):
    """A table of pyarrow, pandas, Polars, DuckDB or any other library that has Arrow's stream protocol."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class Appended(NamedTuple):
    """The summary of an append."""

    outcome: Literal["committed", "already_committed", "empty"]
    events: int
    """Events stored, not counting `quarantined`."""
    skipped: int
    """Events left out because their ids were already stored, or came twice."""
    quarantined: int
    """Bad records stored as `contract.violation` events."""
    files_skipped: int
    """Files left out because they were already loaded."""
    warnings: list[str]


def open(
    store: str | os.PathLike[str] | None = None,
    *,
    token: str | None = None,
    destination: str | None = None,
    environment: str | None = None,
    config: str | os.PathLike[str] | None = None,
    storage_options: Mapping[str, str] | None = None,
) -> Log:
    """Opens a log. Nothing is read or created yet, so this does not fail for a store that is down.

    Args:
        store: A folder, an s3://, gs:// or az:// URL, or a server's https:// URL. By default `RUNLOG_STORE`, or else ./runlog-data.
        token: For a server. By default `RUNLOG_TOKEN`.
        destination: The tenant. All that is written gets it, and queries see only its rows.
        environment: Such as "dev", for all that is written and names none. By default `RUNLOG_ENVIRONMENT`, or else production.
        config: The file of settings. By default `RUNLOG_CONFIG`, or else ./runlog.toml if there is one.
        storage_options: For a bucket, such as {"aws_endpoint": "..."}. They override the environment.
    """
    location = os.fspath(store) if store is not None else os.environ.get("RUNLOG_STORE") or "runlog-data"
    if not location or (destination is not None and not destination.strip()):
        raise ValueError("a store or destination must not be empty")
    # The job may change its working directory.
    if "://" not in location:
        location = os.path.abspath(os.path.expanduser(location))
    config = config or os.environ.get("RUNLOG_CONFIG") or ("runlog.toml" if os.path.exists("runlog.toml") else None)
    storage = [(name, str(value)) for name, value in (storage_options or {}).items()]
    if environment is None:
        environment = os.environ.get("RUNLOG_ENVIRONMENT")
    return Log(location, token or os.environ.get("RUNLOG_TOKEN") or None, destination, os.path.abspath(config) if config else None, storage, environment)


class Log:
    """A team's pipeline history. Get it from `runlog.open`. It can be shared by threads, and passed to other processes."""

    def __init__(
        self, location: str, token: str | None, destination: str | None, config: str | None, storage: list[tuple[str, str]], environment: str | None
    ) -> None:
        # Loaded only now, so that `import runlog` is quick.
        from . import _native

        self._arguments = (location, token, destination, config, storage, environment)
        self._client = _native.Client(*self._arguments)

    def __reduce__(self) -> tuple[Any, ...]:
        return Log, self._arguments

    def run(
        self,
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
    ) -> Run:
        """Records the start, heartbeats and outcome of a `with` or `async with` block.

        Entering it raises `Paused` if the resource is paused. Nothing that goes wrong with the store raises: the
        events wait on disk for the next run. The outermost run is stored when its block ends.

        Args:
            resource: What is running, as TYPE/ID.
            name: The resource's name, for people.
            run_id: By default, a new one.
            reads: The tables or paths that the job reads, for lineage.
            writes: Those that it writes.
            attributes: For the run's start, heartbeats and outcome, such as {"owner": "payments"}.
            heartbeat: How often to record that the job is alive. By default, every five minutes.
            environment: By default, that of the run around it, or else the log's.
            period_start: The start of the period whose data the run is for. By default, that of the run around it.
        """
        return Run(
            self._client,
            resource,
            name=name,
            run_id=run_id,
            reads=reads,
            writes=writes,
            attributes=attributes,
            heartbeat=heartbeat,
            environment=environment,
            period_start=period_start,
        )

    def job(
        self,
        resource: str,
        *,
        name: str | None = None,
        reads: str | Iterable[str] = (),
        writes: str | Iterable[str] = (),
        attributes: Mapping[str, Any] | None = None,
        heartbeat: datetime.timedelta | None = None,
        environment: str | None = None,
        period_start: datetime.date | str | None = None,
    ) -> Callable[[Function], Function]:
        """A decorator that makes each call of a function, `async` or not, a `run`. Within it, `runlog.current_run()` is that run."""
        import inspect

        if not isinstance(resource, str):
            raise TypeError('name the resource, as in @log.job("sync/orders")')
        reads, writes = (names if isinstance(names, str) else list(names) for names in (reads, writes))
        new_run = functools.partial(
            self.run,
            resource,
            name=name,
            reads=reads,
            writes=writes,
            attributes=attributes,
            heartbeat=heartbeat,
            environment=environment,
            period_start=period_start,
        )
        # Wrong arguments are reported now, and not at the first call.
        new_run()

        def decorate(function: Function) -> Function:
            if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
                raise TypeError("a generator returns before it has done its work, so use `with log.run(...)` inside it")

            def blocking(*arguments: Any, **named: Any) -> Any:
                with new_run():
                    return function(*arguments, **named)

            async def awaiting(*arguments: Any, **named: Any) -> Any:
                async with new_run():
                    return await function(*arguments, **named)

            return cast(Function, functools.wraps(function)(awaiting if inspect.iscoroutinefunction(function) else blocking))

        return decorate

    def handler(self, level: int | str = logging.NOTSET) -> Handler:
        """A handler for `logging` that stores each record as a `log` event of the current run. No record changes a run's outcome."""
        return Handler(self._client, level)

    def flush(self) -> None:
        """Stores what has been recorded so far, or warns that it waits on disk. This is also done at exit."""
        warn_unstored(self._client.flush())

    def append(
        self,
        data: ArrowStream | Mapping[str, Any] | Iterable[Mapping[str, Any]] | str | os.PathLike[str],
        *,
        batch_id: str | None = None,
        source: str | None = None,
        on_error: Literal["fail", "quarantine"] = "fail",
    ) -> Appended:
        """Appends events in one commit, which is durable when this returns.

        After an exception nothing was written, unless it is `OutcomeUnknown` or an interruption.

        Args:
            data: A table with Arrow's stream protocol, one dict or many, or the path or URL of a file or folder.
            batch_id: Commits the append once, however often it is repeated. Without it, files are known by their content.
            source: The records' shape, such as "dbt" or "fivetran". By default it is recognised.
            on_error: Whether a bad record refuses the whole append, or is stored as a `contract.violation` event.
        """
        if on_error not in ("fail", "quarantine"):
            raise ValueError('on_error must be "fail" or "quarantine"')
        given: object
        if hasattr(data, "__arrow_c_stream__"):
            given = as_stream(data)
        elif isinstance(data, (str, os.PathLike)):
            given = os.path.expanduser(os.fsdecode(data))
        else:
            given = as_lines([data] if isinstance(data, Mapping) else data)
        return Appended(*self._client.append(given, batch_id, source, on_error == "quarantine"))

    def sql(self, query: str, parameters: Sequence[Any] = (), *, tables: Mapping[str, ArrowStream | str | os.PathLike[str]] | None = None) -> Result:
        """Runs one read-only statement on the latest commit, which includes what this log has recorded.

        Args:
            query: The SQL, with $1, $2 and so on for its parameters.
            parameters: A value for each: None, a bool, number, str, date, datetime or timedelta, or a list of one of those.
            tables: Your own tables to join, by name: each a frame with Arrow's stream protocol, or a file's path or URL.
        """
        if isinstance(parameters, (str, bytes, Mapping)):
            raise TypeError("parameters must be a list, with a value for each of $1, $2 and so on")
        own = [(name, as_table(table)) for name, table in (tables or {}).items()]
        self.flush()
        return Result(self._client.query(query, [parameter(value) for value in parameters], own))

    def check(self, *names: str, max_age: datetime.timedelta | None = None) -> Checked:
        """Whether these resources or tables, all upstream of them, and their tests are well, in this log's environment.

        Args:
            names: Each a "TYPE/ID", a name, or a table such as "analytics.orders". An unknown one raises `NotFound`.
            max_age: Also require a success of each within this time.
        """
        self.flush()
        return checked_from(self._client.check(list(names), max_age))
