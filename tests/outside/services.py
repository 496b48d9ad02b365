"""Stand-ins for Fivetran's and dbt Cloud's APIs, with the routes, limits and shapes that their OpenAPI files publish.

Fivetran's file lacks `sync-history`, which follows its reference page.
"""

import base64
import bisect
import json
import re
import threading
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


def ago(**length):
    return datetime.now(UTC) - timedelta(**length)


class Refusal(Exception):
    pass


class Service(ThreadingHTTPServer):
    """`fault` is given each request's path. If it returns a status and headers, and perhaps a body, they are the answer."""

    def __init__(self):
        self.requests, self.fault = [], lambda path: None
        service = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def do_GET(self):
                service.requests.append((self.path, dict(self.headers)))
                status, headers, *body = service.fault(self.path) or service.answer(urlsplit(self.path), self.headers)
                self.send_response(status)
                for name, value in (headers | {"Content-Length": str(len(b"".join(body)))}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(b"".join(body))

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that was killed is expected."""

    def answer(self, url, headers):
        try:
            if headers["Authorization"] != self.authorization:
                raise Refusal(401, f"{headers['Authorization']} is not valid")
            for pattern, route in self.routes().items():
                if found := re.fullmatch(pattern, url.path):
                    return 200, {"Content-Type": "application/json"}, json.dumps(route(dict(parse_qsl(url.query)), *found.groups()), default=self.time).encode()
            raise Refusal(404, "no such route")
        except Refusal as refusal:
            return refusal.args[0], {}, json.dumps({"message": refusal.args[1]}).encode()


class Fivetran(Service):
    KEY, SECRET = "key-Zx81", "secret-Qp42-fivetran"
    authorization = "Basic " + base64.b64encode(f"{KEY}:{SECRET}".encode()).decode()

    def __init__(self):
        super().__init__()
        self.groups = [{"id": id, "name": id.title(), "created_at": ago(days=400)} for id in ["warehouse", "lake"]]
        self.users = [
            {"id": f"user_{n}", "email": f"user{n}@example.com", "verified": True, "invited": False, "role": "Account Analyst", "active": True}
            | {"given_name": "User", "family_name": str(n), "created_at": ago(days=300)}
            for n in range(3)
        ]
        self.members = {"warehouse": {"user_0": "Destination Administrator", "user_1": "Destination Reviewer"}, "lake": {"user_2": "Destination Editor"}}
        self.connections, self.syncs, self.days_kept = {}, {}, 1000

    def time(self, time):
        return time.isoformat().replace("+00:00", "Z")

    def connect(self, id, group="warehouse", minutes=360, **more):
        status = {
            "setup_state": "connected",
            "sync_state": "scheduled",
            "update_state": "on_schedule",
            "is_historical_sync": False,
            "tasks": [],
            "warnings": [],
        }
        self.connections[id] = {"id": id, "group_id": group, "service": "postgres", "service_version": 1, "schema": f"{id}_raw", "paused": False}
        self.connections[id] |= {"connected_by": "user_0", "created_at": ago(days=200), "sync_frequency": minutes, "schedule_type": "auto"}
        self.connections[id] |= {"pause_after_trial": False, "status": status, "config": {"password": "the-sources-password"}} | more
        self.syncs[id] = []

    def sync(self, id, start, status="COMPLETED", reason=None):
        """With no status, the sync is still going."""
        self.syncs[id].append({"sync_id": f"{id}-{len(self.syncs[id])}", "start": start, "end": None, "status": None, "reason": None})
        self.connections[id]["status"]["sync_state"] = "syncing"
        if status:
            self.finish(id, status, reason)

    def finish(self, id, status, reason=None):
        sync, connection = self.syncs[id][-1], self.connections[id]
        sync |= {"end": sync["start"] + timedelta(seconds=50), "status": status, "reason": reason}
        connection["status"]["sync_state"] = "scheduled"
        if column := {"COMPLETED": "succeeded_at", "FAILURE": "failed_at"}.get(status):
            connection[column] = sync["end"]

    def page(self, query, items, most=2):
        """Pages are short, so that every list has several."""
        if not 1 <= int(query.get("limit", 100)) <= 1000:
            raise Refusal(400, "limit is out of range")
        first = int(query.get("cursor", "at0")[2:])
        more = {"next_cursor": f"at{first + most}"} if first + most < len(items) else {}
        return {"code": "Success", "data": {"items": items[first : first + most]} | more}

    def history(self, query, id):
        start, end = (datetime.fromisoformat(query[name]) for name in ["start_time", "end_time"])
        if not timedelta(0) < end - start <= timedelta(days=7):
            raise Refusal(400, "the range is at most 7 days")
        if start < ago(days=self.days_kept):
            raise Refusal(400, "that history is gone")
        syncs = self.syncs[id]
        first, last = (bisect.bisect_left(syncs, time, key=lambda sync: sync["start"]) for time in (start, end))
        return self.page(query, syncs[first:last][::-1], 10 if last - first < 100 else 1000)

    def schemas(self, query, id):
        tables = {name.title(): {"name_in_destination": name, "enabled": name != "audit"} for name in ["orders", "audit"]}
        schemas = {"public": {"name_in_destination": f"{id}_raw", "enabled": True, "tables": tables}}
        return {"code": "Success", "data": {"schema_change_handling": "ALLOW_ALL", "enable_new_by_default": True, "schemas": schemas}}

    def routes(self):
        destinations = [{"id": it["id"], "group_id": it["id"], "service": "snowflake", "region": "GCP_US_EAST4", "time_zone_offset": "0"} for it in self.groups]
        return {
            "/v1/account/info": lambda _: {"code": "Success", "data": {"account_id": "acme", "account_name": "Acme", "user_id": "user_0"}},
            "/v1/groups": lambda query: self.page(query, self.groups),
            "/v1/destinations": lambda query: self.page(query, [it | {"setup_status": "CONNECTED"} for it in destinations]),
            "/v1/users": lambda query: self.page(query, self.users),
            "/v1/groups/(\\w+)/users": lambda query, id: self.page(
                query, [it | {"role": role} for it in self.users if (role := self.members[id].get(it["id"]))]
            ),
            "/v1/connections": lambda query: self.page(query, [it for it in self.connections.values() if query.get("group_id") in (None, it["group_id"])]),
            "/v1/connections/(\\w+)/schemas": self.schemas,
            "/v1/connections/(\\w+)/sync-history": self.history,
        }


class DbtCloud(Service):
    TOKEN = "dbtc_Kd93-secret-token"
    authorization = f"Bearer {TOKEN}"

    def __init__(self):
        super().__init__()
        self.accounts, self.jobs, self.runs, self.finished, self.steps = [7], {}, {}, [], {}
        kinds = [(1, "Live", "production"), (2, "Before release", "staging"), (3, "Sandbox", None)]
        self.environments = [
            {"id": id, "account_id": 7, "project_id": 5, "name": name, "type": "deployment"} | ({"deployment_type": kind} if kind else {})
            for id, name, kind in kinds
        ]

    def time(self, time):
        return time.isoformat(sep=" ")

    def job(self, id, name, environment=1, cron=None, job_type="scheduled"):
        self.jobs[id] = {"id": id, "account_id": 7, "project_id": 5, "environment_id": environment, "name": name, "job_type": job_type}
        self.jobs[id] |= {"triggers": {"schedule": bool(cron)}, "schedule": {"cron": cron or "0 * * * *"}}

    def run(self, job, start, status=10, steps=(), sha="a1"):
        """A step is a command, its status, its log and its artifacts by name."""
        id = 1000 + len(self.runs)
        self.runs[id] = {"id": id, "account_id": 7, "project_id": 5, "job_definition_id": job, "environment_id": self.jobs[job]["environment_id"]}
        self.runs[id] |= {"status": 3, "git_sha": sha, "started_at": start, "finished_at": None, "href": f"{self.url}/deploy/7/projects/5/runs/{id}/"}
        if status != 3:
            self.finish(id, status, steps)
        return id

    def finish(self, id, status, steps=()):
        run = self.runs[id]
        if run["finished_at"] is None:
            run["finished_at"] = run["started_at"] + timedelta(seconds=40)
            bisect.insort(self.finished, run, key=lambda run: run["finished_at"])
        run |= {"status": status, "artifacts_saved": bool(steps)}
        self.steps[id] = [("Clone git repository", 10, "", {}), *((f"Invoke dbt with `{command}`", *rest) for command, *rest in steps)]

    def page(self, query, items):
        offset, limit = int(query.get("offset", 0)), int(query.get("limit", 100))
        if limit > 100:
            raise Refusal(400, "limit is at most 100")
        data = items[offset : offset + limit]
        return {"status": {"code": 200, "is_success": True}, "data": data, "extra": {"pagination": {"count": len(data), "total_count": len(items)}}}

    def list_runs(self, query):
        if "finished_at__range" not in query:
            return self.page(query, [run for run in self.runs.values() if run["status"] == int(query["status"])])
        assert query["order_by"] == "finished_at"
        start, end = map(datetime.fromisoformat, json.loads(query["finished_at__range"]))
        first, last = (find(self.finished, at, key=lambda run: run["finished_at"]) for find, at in [(bisect.bisect_left, start), (bisect.bisect_right, end)])
        return self.page(query, self.finished[first:last])

    def one_run(self, query, id):
        steps = [{"index": n, "name": name, "status": status, "logs": log} for n, (name, status, log, _) in enumerate(self.steps[int(id)], 1)]
        return {"data": self.runs[int(id)] | {"run_steps": steps if "run_steps" in query.get("include_related", "") else []}}

    def artifact(self, query, id, name):
        artifacts = self.steps[int(id)][int(query.get("step", 0)) - 1][3]
        if name not in artifacts:
            raise Refusal(404, "no such artifact")
        return artifacts[name]

    def routes(self):
        return {
            "/api/v2/accounts/": lambda query: self.page(query, [{"id": id} for id in self.accounts]),
            "/api/v2/accounts/7/environments/": lambda query: self.page(query, self.environments),
            "/api/v2/accounts/7/jobs/": lambda query: self.page(query, list(self.jobs.values())),
            "/api/v2/accounts/7/runs/": self.list_runs,
            "/api/v2/accounts/7/runs/(\\d+)/": self.one_run,
            "/api/v2/accounts/7/runs/(\\d+)/artifacts/(.+)": self.artifact,
        }
