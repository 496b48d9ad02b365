"""What a store's incidents have done since they were last looked at, and what people were told of it."""

import json
from collections import Counter
from dataclasses import dataclass

from harness import EVENTS
from trial.teams import Teams


@dataclass
class Incident:
    """One that must open. `owner` is its first, whose team is paged, and `cause` a part of its cause."""

    root: str
    trouble: str
    owner: str
    cause: str = ""
    severity: str | None = None
    affects: tuple[str, ...] = ("platform",)


def root_of(row):
    return f"{row['resource_type']}/{row['resource_id']}"


class Pager:
    def __init__(self, runlog):
        self.runlog, self.incidents, self.messages = runlog, {}, Counter()
        self.teams, self.opened, self.texts = Teams(), {}, []
        self.teams.configure(runlog)

    def changes(self):
        """Makes a pass. Returns a line for each change to any incident in the store, and for each message."""
        self.runlog("monitor")
        self.runlog("deliver")
        before, self.incidents = self.incidents, {row["incident_id"]: row for row in self.runlog.sql("SELECT * FROM incidents")}
        lines = [f"lost {root_of(row)}" for key, row in before.items() if key not in self.incidents]
        for key, row in self.incidents.items():
            old = before.get(key)
            state = f"{root_of(row)}, {row['trouble']}" + (f", in {row['environment']}" if row["environment"] else "")
            if not old:
                lines.append(f"opened {state}")
            elif old["resolved_at"] and not row["resolved_at"]:
                lines.append(f"reopened {state}")
            elif (root_of(old), old["trouble"]) != (root_of(row), row["trouble"]):
                lines.append(f"changed to {state}")
            if row["resolved_at"] and not (old and old["resolved_at"]):
                lines.append(f"{'merged' if row['merged_into'] else 'resolved'} {root_of(row)}")
        events = self.runlog.sql(f"SELECT * FROM {EVENTS} WHERE source = 'runlog' AND event_type LIKE 'incident.%'")
        announced = [event for event in events if json.loads(event["attributes"])["announce"]]
        messages = Counter(f"told of {'the end of ' if event['event_type'] == 'incident.resolved' else ''}{root_of(event)}" for event in announced)
        new, self.messages = messages - self.messages, messages
        sent, self.texts = self.teams.take_messages()
        return sorted([*lines, *new.elements(), *sent])

    def expect(self, opens=None, resolves=None):
        """Since the last look, this incident has opened and the one with this root has been resolved. Each was told once, and nothing else happened."""
        expected = [f"opened {opens.root}, {opens.trouble}", f"told of {opens.root}"] if opens else []
        expected += [f"resolved {resolves}", f"told of the end of {resolves}"] if resolves else []
        if opens:
            self.opened[opens.root] = opens
            expected += [f"{opens.owner}'s pager: trigger", f"{opens.owner}'s chat: its own broke, with a mention"]
            expected += [f"{team}'s chat: it is affected" for team in opens.affects]
        if ended := self.opened.pop(resolves, None):
            expected += [f"{ended.owner}'s pager: resolve", *(f"{team}'s chat: it is over" for team in (ended.owner, *ended.affects))]
        found = self.changes()
        assert found == sorted(expected), "\n".join(["expected:", *sorted(expected), "found:", *found, "status:", self.runlog("status", check=False).stdout])
        if opens:
            row = self.latest(opens.root)
            owners = (row["owners"] or "").split(", ")
            assert opens.owner == owners[0] and len(owners) == len(set(owners)), row
            assert opens.cause in row["cause"] and opens.severity in (None, row["severity"]), row
            for text in (text for is_end, text in self.texts if not is_end):
                assert all(part in text for part in (row["resource_name"], opens.cause, row["incident_id"], "Environment: production")), text

    def latest(self, root):
        return max((row for row in self.incidents.values() if root_of(row) == root), key=lambda row: row["updated_at"])
