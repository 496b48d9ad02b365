"""What `Log.check` found."""

from __future__ import annotations

import datetime
import json
from dataclasses import dataclass


@dataclass(frozen=True)
class Problem:
    """One reason not to rely on a resource."""

    resource: str
    destination: str | None
    state: str
    since: datetime.datetime | None
    reason: str

    def __str__(self) -> str:
        return f"{self.resource} is {self.state}: {self.reason}"


@dataclass(frozen=True)
class Checked:
    """It is true if all is well, and prints as a line for each problem."""

    ok: bool
    resources: list[str]
    problems: list[Problem]
    # Set if the monitor has not run for a long time, so that problems may be missing.
    warning: str | None = None

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return "\n".join(map(str, self.problems)) or "all is well"


def checked_from(text: str) -> Checked:
    answer = json.loads(text)
    for problem in answer["problems"]:
        problem["since"] = problem["since"] and datetime.datetime.fromisoformat(problem["since"].replace("Z", "+00:00"))
    return Checked(answer["ok"], answer["resources"], [Problem(**problem) for problem in answer["problems"]], answer.get("warning"))
