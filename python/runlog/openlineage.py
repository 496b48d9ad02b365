"""A transport for OpenLineage's Python client, so that Airflow can write straight to a store:

AIRFLOW__OPENLINEAGE__TRANSPORT='{"type": "runlog.openlineage.RunlogTransport", "store": "s3://team-bucket/runlog"}'
"""

from __future__ import annotations

from typing import Any

from openlineage.client.serde import Serde
from openlineage.client.transport import Config, Transport

from ._log import open
from ._process import never_failing

__all__ = ["RunlogConfig", "RunlogTransport"]


class RunlogConfig(Config):  # type: ignore[misc]
    """The transport's settings, which are the arguments of `runlog.open`."""

    def __init__(self, **arguments: Any) -> None:
        self.arguments = arguments

    @classmethod
    def from_dict(cls, params: dict[str, Any]) -> RunlogConfig:
        """Takes the keys that are not the client's own."""
        return cls(**{key: value for key, value in params.items() if key not in ("type", "name", "priority")})


class RunlogTransport(Transport):  # type: ignore[misc]
    """Stores each event. If the store does not answer, the event waits on disk and the task goes on."""

    kind = "runlog"
    config_class = RunlogConfig

    def __init__(self, config: RunlogConfig) -> None:
        self._log = open(**config.arguments)

    def emit(self, event: Any) -> None:
        """Waits for the commit, since Airflow emits from a process that it then ends at once."""
        line = Serde.to_json(event)
        with never_failing():
            self._log._client.lineage(line)
            self._log.flush()
