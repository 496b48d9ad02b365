"""A server with 2 GB of memory and 256 descriptors, and a tenant that must be able to go on working."""

import contextlib
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import EVENTS, connect, lines, metric, post

TOKENS = [("rogue", ["read", "append"], ["rogue"]), ("steady", ["read", "append"], ["steady"]), ("admin", ["admin"], [])]
MEMORY = 2 * 10**9


def resident(pid, kind):
    """Bytes, or zero once the process has ended."""
    with contextlib.suppress(OSError, IndexError):
        return int(Path(f"/proc/{pid}/status").read_text().split(f"{kind}:")[1].split()[0]) * 1024
    return 0


def children(pid):
    found = []
    for thread in Path(f"/proc/{pid}/task").glob("*"):
        with contextlib.suppress(OSError):
            found += map(int, (thread / "children").read_text().split())
    return found


class Server:
    def __init__(self, runlog, settings=""):
        runlog.configure(settings, TOKENS)
        runlog("emit", "created")
        # Linux does not enforce --rss. It tells the server of the cap, as a container's limit would, and `cap_memory` enforces it.
        self.process, self.url, self.port = runlog.serve(under=["prlimit", "--nofile=256", f"--rss={MEMORY}"])
        self.appended = self.peak = 0
        threading.Thread(target=self.cap_memory, daemon=True).start()

    def query_processes(self):
        return children(self.process.pid)

    def cap_memory(self):
        """Kills the server if it and its children together pass the cap. Their shared code counts once."""
        while self.process.returncode is None:
            used = resident(self.process.pid, "VmRSS") + sum(resident(child, "RssAnon") for child in self.query_processes())
            self.peak = max(self.peak, used)
            if used > MEMORY:
                self.process.kill()
            time.sleep(0.01)

    def assert_survived(self):
        print(f"the memory of the server and its children peaked at {self.peak >> 20} MiB")
        assert self.process.poll() is None and self.peak < MEMORY

    def sql(self, query, token="rogue"):
        return post(f"{self.url}/v1/sql", query, token)

    def steady_round(self):
        """The other tenant appends and queries, on new connections to both ports."""
        answer = post(f"{self.url}/v1/events", lines([self.appended]), "steady")
        assert answer.ok, answer.text
        self.appended += 1
        count = f"SELECT count(*) AS n FROM {EVENTS}"
        assert post(f"{self.url}/v1/sql", count, "steady").json() == {"n": self.appended}
        with connect(self.port, "steady") as database:
            assert database.execute(count).fetchall() == [(self.appended,)]

    @contextlib.contextmanager
    def beside_steady(self):
        """The other tenant works throughout, and does a whole round before this ends."""
        stop = threading.Event()

        def work():
            while not stop.wait(0.2):
                self.steady_round()
            self.steady_round()

        with ThreadPoolExecutor(1) as pool:
            working = pool.submit(work)
            try:
                yield
            finally:
                stop.set()
            working.result()

    def send(self, stack, data=b"", port=None):
        """Opens a connection, sends this, and leaves it open."""
        connection = stack.enter_context(socket.create_connection(("127.0.0.1", port or int(self.url.split(":")[-1])), 60))
        # The server may already have refused it.
        with contextlib.suppress(ConnectionError):
            connection.sendall(data)
        return connection

    def running_queries(self):
        ended = metric(self.url, "queries_ended", "admin")
        return metric(self.url, "queries", "admin") - ended

    def is_idle(self):
        """Whether for half a second its threads seldom wanted a core. The time that they got would depend on what else runs."""

        def wants_a_core():
            time.sleep(0.01)
            threads = [thread for pid in [self.process.pid, *self.query_processes()] for thread in Path(f"/proc/{pid}/task").iterdir()]
            return any((thread / "stat").read_text().rpartition(") ")[2][0] in "RD" for thread in threads)

        try:
            return sum(wants_a_core() for _ in range(50)) < 10
        except OSError:
            # A process or a thread has just ended.
            return False
