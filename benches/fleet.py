#!/usr/bin/env python3
"""Score `runlog monitor` on a simulated fleet of jobs whose incidents are known.

Usage: fleet.py --runlog PATH [--seeds N...] [--jobs 120] [--hours 504]

Seven weeks of history are loaded at once. Three more are replayed hour by hour, with a pass after each and no settings.
Precision is the share of signals that fall in an incident of their kind, where a second signal for one incident is false.
Recall is the share of incidents that got a signal. A hung run goes on sending heartbeats, and needs a `run.stuck` within
three hours. It is slow as well, so one duration signal at its end is neither true nor false, nor is a `run.stuck` for a slow run.
Each line is one seed's figures as JSON.
"""

import argparse
import json
import math
import random
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any

HOUR, DAY = timedelta(hours=1), timedelta(days=1)
BEGIN = datetime(2026, 6, 1, tzinfo=UTC)
LIVE, END = BEGIN + 49 * DAY, BEGIN + 70 * DAY
MISSED, VOLUME, SLOW, STUCK = "resource.stale", "run.volume_anomaly", "run.duration_anomaly", "run.stuck"
HEARTBEAT = HOUR / 12

# Whether a job is due at a quarter hour, given the hour that it was set up with. "by hand" has no schedule.
SCHEDULES: dict[str, Callable[[datetime, int], bool]] = {
    "quarter-hourly": lambda at, hour: True,
    "hourly": lambda at, hour: at.minute == 0,
    "six-hourly": lambda at, hour: at.minute == 0 and at.hour % 6 == hour % 6,
    "office hours": lambda at, hour: at.minute == 0 and at.weekday() < 5 and 8 <= at.hour < 19,
    "daily": lambda at, hour: at.minute == 0 and at.hour == hour,
    "weekdays": lambda at, hour: at.minute == 0 and at.hour == hour and at.weekday() < 5,
    "weekly": lambda at, hour: at.minute == 0 and at.hour == hour and at.weekday() == hour % 7,
}
MIX = ["quarter-hourly", "hourly", "hourly", "six-hourly", "office hours", "daily", "daily", "daily", "weekdays", "weekdays", "weekly", "by hand"]

Signal = tuple[str, str, datetime]  # Its kind, job and time.


@dataclass
class Run:
    start: datetime
    seconds: float
    rows: int

    @property
    def end(self) -> datetime:
        return self.start + timedelta(seconds=self.seconds)


@dataclass
class Job:
    name: str
    runs: list[Run]
    incidents: list[tuple[str, datetime, datetime]] = field(default_factory=list)
    hung: list[Run] = field(default_factory=list)


def healthy_runs(rng: random.Random, schedule: str) -> list[Run]:
    """Volumes follow the hour, the weekend and a trend, each by its own amount. Some jobs are nearly constant, some nearly idle."""
    hour, size = rng.randrange(24), rng.choice([1.5, 3e2, 1e4, 1e4, 1e6])
    swing, weekend, growth = rng.choice([0, 0.4, 0.9]), rng.choice([1, 1, 0.6, 0.15]), rng.choice([0, 0, 0.004, 0.012])
    noise, seconds, delay = rng.choice([0.0005, 0.05, 0.1, 0.2]), rng.uniform(20, 150), rng.choice([5, 60, 240])
    runs = []
    for quarter in range((END - BEGIN) // (HOUR / 4)):
        at = BEGIN + quarter * HOUR / 4
        if rng.random() < 0.006 if schedule == "by hand" else SCHEDULES[schedule](at, hour):
            level = size * math.exp(swing * math.sin(at.hour / 24 * math.tau) + growth * (at - BEGIN).days) * (weekend if at.weekday() > 4 else 1)
            rows = level * rng.lognormvariate(0, noise) if size > 10 else rng.expovariate(1 / level)
            runs.append(Run(at + timedelta(seconds=rng.uniform(0, delay)), seconds * rng.lognormvariate(0, 0.15), int(rows)))
    return runs


def hang(rng: random.Random, job: Job, run: Run, may_never_end: bool) -> None:
    """A run that ends hours late has later ones going on beside it, as under cron. One that never ends may hold them back."""
    never_ends = may_never_end and rng.random() < 0.7
    run.seconds = (END + DAY - run.start if never_ends else rng.choice([6, 30]) * HOUR).total_seconds()
    if never_ends and rng.random() < 0.5:
        job.runs = [other for other in job.runs if other.start <= run.start]
    job.hung.append(run)
    job.incidents.append((STUCK, run.start, run.start + 3 * HOUR))


def make_job(rng: random.Random, number: int) -> Job:
    schedule = MIX[number % len(MIX)]
    job = Job(f"job_{number:03}", healthy_runs(rng, schedule))
    if schedule == "by hand":
        return job
    is_idle = statistics.median(run.rows for run in job.runs) < 20
    # An incident in the history must not hide the next one.
    for opens, closes in [(LIVE - 12 * DAY, LIVE - 4 * DAY), (LIVE + DAY, LIVE + 8 * DAY), (LIVE + 11 * DAY, END - 3 * DAY)]:
        kind, due = rng.choice([None, MISSED, VOLUME, SLOW, STUCK]), [run for run in job.runs if opens <= run.start < closes]
        if kind is None or not due or (kind in (VOLUME, SLOW) and schedule == "weekly") or (kind == VOLUME and is_idle):
            continue
        if kind == STUCK:
            hang(rng, job, rng.choice(due), may_never_end=closes == END - 3 * DAY)
            continue
        first = rng.choice(due).start
        hit = [run for run in job.runs if first <= run.start < first + rng.choice([5, 9]) * HOUR or run.start == first]
        if kind == MISSED:
            job.runs = [run for run in job.runs if not first <= run.start <= hit[-1].start]
            # A missed run is worth hearing of on the same day.
            job.incidents.append((kind, first - HOUR / 4, first + 12 * HOUR))
            continue
        factor = rng.choice([0, 0.1, 8])
        for run in (run for run in job.runs if first <= run.start <= hit[-1].start):
            run.rows, run.seconds = (int(run.rows * factor), run.seconds) if kind == VOLUME else (run.rows, run.seconds * 4 + 120)
        job.incidents.append((kind, first, hit[-1].end))
    return job


def events(job: Job) -> Iterator[tuple[datetime, dict[str, Any]]]:
    for run in job.runs:
        which = {"resource_type": "sync", "resource_id": job.name, "run_id": f"{job.name}-{run.start:%j%H%M}"}
        yield run.start, which | {"event_type": "run.started"}
        for beat in range(1, math.ceil((run.end - run.start) / HEARTBEAT)):
            yield run.start + beat * HEARTBEAT, which | {"event_type": "run.heartbeat"}
        yield run.end, which | {"event_type": "run.completed", "metrics": {"rows": run.rows, "duration_ms": int(run.seconds * 1000)}}


def runlog_signals(runlog: str, jobs: list[Job], hours: int) -> list[Signal]:
    steps: dict[int, list[str]] = defaultdict(list)
    for at, event in (event for job in jobs for event in events(job)):
        steps[max(0, math.ceil((at - LIVE) / HOUR))].append(json.dumps({"occurred_at": at.isoformat()} | event))
    with tempfile.TemporaryDirectory() as store:

        def call(*args: str, stdin: str = "") -> str:
            return subprocess.run([runlog, "--store", store, *args], input=stdin, capture_output=True, text=True, check=True).stdout

        for step in range(hours):
            call("append", stdin="\n".join(steps[step]))
            call("monitor", "--now", (LIVE + step * HOUR).isoformat())
        query = f"SELECT event_type, resource_id, occurred_at FROM observability_events WHERE event_type IN {MISSED, VOLUME, SLOW, STUCK}"
        rows = [json.loads(line) for line in call("sql", "--output", "jsonl", query).splitlines()]
    return [(row["event_type"], row["resource_id"], datetime.fromisoformat(row["occurred_at"])) for row in rows]


def score(jobs: list[Job], signals: list[Signal]) -> dict[str, float]:
    # A hung run is also a slow one, and a slow one may look hung. Each excuses one signal of the other kind.
    excuses = [(SLOW, job.name, run.end, run.end + HOUR / 60) for job in jobs for run in job.hung]
    excuses += [(STUCK, job.name, begin, end) for job in jobs for its, begin, end in job.incidents if its == SLOW]
    signals = list(signals)
    for kind, where, begin, end in excuses:
        if excused := next((signal for signal in signals if signal[:2] == (kind, where) and begin <= signal[2] <= end), None):
            signals.remove(excused)
    figures: dict[str, float] = {}
    for name, kind in {"missed": MISSED, "volume": VOLUME, "slow": SLOW, "hung": STUCK}.items():
        incidents = [(job.name, begin, end) for job in jobs for its, begin, end in job.incidents if its == kind and begin > LIVE]
        # No run is hung when the history is loaded, so a `run.stuck` is judged whatever its date.
        raised = [(job, at) for its, job, at in signals if its == kind and (at > LIVE or kind == STUCK)]
        found = sum(any(job == where and begin <= at <= end + HOUR / 60 for job, at in raised) for where, begin, end in incidents)
        figures |= {f"{name}_incidents": len(incidents), f"{name}_precision": found / max(len(raised), 1), f"{name}_recall": found / max(len(incidents), 1)}
        figures[f"false_{name}"] = len(raised) - found
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runlog", required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--jobs", type=int, default=120)
    parser.add_argument("--hours", type=int, default=(END - LIVE) // HOUR, help="stop early, to check that it runs")
    args = parser.parse_args()
    for seed in args.seeds:
        rng = random.Random(seed)
        jobs = [make_job(rng, number) for number in range(args.jobs)]
        figures = score(jobs, runlog_signals(args.runlog, jobs, args.hours))
        print(json.dumps({"seed": seed} | {name: round(value, 2) for name, value in figures.items()}), flush=True)


if __name__ == "__main__":
    main()
