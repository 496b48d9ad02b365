"""A real Airflow 3 on loopback, with OpenLineage switched on."""

import contextlib
import json
import os
import signal
import socket
import sqlite3
import subprocess

import requests
from harness import eventually, service

PASSWORD = "the-password-of-both-users"


class Airflow:
    def __init__(self, home, port):
        self.database, self.url = sqlite3.connect(home / "airflow.db", timeout=60), f"http://127.0.0.1:{port}"

    def sql(self, query, *parameters):
        return self.database.execute(query, parameters).fetchall()

    def call(self, method, path, **body):
        """Calls its REST API, which is seconds quicker than its command."""
        token = requests.post(f"{self.url}/auth/token", json={"username": "admin", "password": PASSWORD}, timeout=120).json()["access_token"]
        response = requests.request(method, f"{self.url}/api/v2/{path}", json=body, headers={"Authorization": f"Bearer {token}"}, timeout=120)
        assert response.ok, response.text
        return response.json()


@contextlib.contextmanager
def running_airflow(runlog, dags, transport=None):
    """Starts its three processes, in `runlog`'s folder and environment. `dags` is the text of a file of DAGs."""
    home, commands = runlog.folder / "airflow", service("AIRFLOW")
    (home / "dags").mkdir(parents=True)
    (home / "dags/dags.py").write_text(dags)
    (home / "passwords.json").write_text(json.dumps({"admin": PASSWORD, "reader": PASSWORD}))
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    settings = {
        "CORE__LOAD_EXAMPLES": "false",
        "CORE__DAGS_ARE_PAUSED_AT_CREATION": "false",
        "CORE__PARALLELISM": "2",
        "CORE__EXECUTION_API_SERVER_URL": f"http://127.0.0.1:{port}/execution/",
        "CORE__SIMPLE_AUTH_MANAGER_USERS": "admin:admin,reader:viewer",
        "CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(home / "passwords.json"),
        "API__BASE_URL": f"http://127.0.0.1:{port}",
        "API__HOST": "127.0.0.1",
        "API__PORT": str(port),
        "API_AUTH__JWT_SECRET": "a secret for this test alone" * 3,
        # On a busy machine, SQLite's five seconds are too short a wait for its lock.
        "DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home}/airflow.db?timeout=120",
        "DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "3600",
        "SCHEDULER__SCHEDULER_IDLE_SLEEP_TIME": "0.2",
        "OPENLINEAGE__NAMESPACE": "etl",
        "OPENLINEAGE__TRANSPORT": json.dumps(transport or {"type": "runlog.openlineage.RunlogTransport", "store": runlog.store}),
    }
    env = runlog.env | {f"AIRFLOW__{name}": value for name, value in settings.items()}
    # Tasks must find the command under test before the one that the Python package installs.
    path = [runlog.folder / "bin", commands, env["PATH"]]
    env |= {"AIRFLOW_HOME": str(home), "PATH": os.pathsep.join(map(str, path)), "DO_NOT_TRACK": "1", "PYTHONUNBUFFERED": "1"}
    processes = []

    def start(*arguments):
        with (home / f"{arguments[0]}.log").open("w") as output:
            processes.append(subprocess.Popen(["airflow", *arguments], env=env, stdout=output, stderr=output, start_new_session=True))

    def is_listening():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    subprocess.run(["airflow", "db", "migrate"], env=env, check=True, capture_output=True)
    try:
        start("api-server")
        start("dag-processor")
        eventually(is_listening, 300)
        start("scheduler", "--skip-serve-logs")
        yield Airflow(home, port)
    finally:
        for process in processes:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()
