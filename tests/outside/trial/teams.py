"""Three teams, each with a chat and a pager, and what they have been sent."""

import json
import threading

from receiver import Receiver
from test_alerts import KEY, PagerDuty, as_slack

NAMES = ["finance", "ingest", "platform"]


class Teams:
    def __init__(self):
        self.chats, self.pagers = ({name: Receiver() for name in NAMES} for _ in range(2))
        for name in NAMES:
            self.chats[name].decide, self.pagers[name].decide = as_slack, PagerDuty()
        for receiver in [*self.chats.values(), *self.pagers.values()]:
            threading.Thread(target=receiver.serve_forever, daemon=True).start()

    def configure(self, runlog):
        settings = ""
        for name in NAMES:
            settings += f"[team.{name}]\nsinks = ['{name}-chat', '{name}-pager']\nmention = 'S0{name.upper()}'\n"
            settings += self.chats[name].sink("slack", name=f"{name}-chat") + self.pagers[name].sink("pagerduty", "secret_env = 'PD_KEY'", f"{name}-pager")
        runlog.env["PD_KEY"] = KEY
        runlog.configure(settings)

    def take_messages(self):
        """A line for each since the last call, and all their text."""
        lines, texts = [], []
        for name in NAMES:
            lines += [f"{name}'s pager: {action}" for action in self.pagers[name].decide.actions]
            for _, body in self.chats[name].accepted:
                headline = json.loads(body)["text"].split("\n")[0]
                is_end, is_notice = headline.startswith(("Resolved", "Closed")), headline.startswith(f"Affects {name}:")
                mention = ", with a mention" if f"<!subteam^S0{name.upper()}>" in body.decode() else ""
                lines.append(f"{name}'s chat: {'it is over' if is_end else 'it is affected' if is_notice else 'its own broke'}{mention}")
                texts.append((is_end, body.decode()))
            self.pagers[name].decide.actions.clear()
            self.chats[name].accepted.clear()
        return lines, texts
