"""A proxy that makes a bucket on this machine behave like a distant one, for tests and benchmarks."""

import http.client
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

SLOW_DOWN = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"
CHUNK = 8192


class Proxy(ThreadingHTTPServer):
    """Delays, throttles and counts requests. Its attributes can be changed while it runs."""

    request_queue_size = 512

    def __init__(self, upstream: str) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.upstream = urlsplit(upstream).netloc
        self.url = f"http://127.0.0.1:{self.server_port}"
        # Seconds before each reply.
        self.delay = 0.0
        # For each body, in either direction. Zero is no limit.
        self.bytes_per_second = 0
        # Every request gets 503 until this time.monotonic().
        self.slow_down_until = 0.0
        self.requests: list[tuple[str, str, dict[str, str]]] = []
        self.most_in_flight = 0
        self.in_flight = 0
        self.lock = threading.Lock()

    def handle_error(self, request: object, client_address: object) -> None:
        """A client that gave up or was killed is expected."""

    def reset(self) -> None:
        self.requests, self.most_in_flight = [], 0

    @contextmanager
    def running(self) -> Iterator["Proxy"]:
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()


class Handler(BaseHTTPRequestHandler):
    server: Proxy
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self) -> None:
        super().setup()
        self.upstream = http.client.HTTPConnection(self.server.upstream)

    def finish(self) -> None:
        self.upstream.close()
        super().finish()

    def relay(self) -> None:
        proxy = self.server
        with proxy.lock:
            proxy.requests.append((self.command, self.path, {name.lower(): value for name, value in self.headers.items()}))
            proxy.in_flight += 1
            proxy.most_in_flight = max(proxy.most_in_flight, proxy.in_flight)
        try:
            body = self.read_body()
            time.sleep(proxy.delay)
            if time.monotonic() < proxy.slow_down_until:
                self.reply(503, [], SLOW_DOWN)
            else:
                if proxy.bytes_per_second:
                    # The server may have closed it as idle while the body trickled in.
                    self.upstream.close()
                self.upstream.request(self.command, self.path, body, dict(self.headers))
                response = self.upstream.getresponse()
                self.reply(response.status, response.getheaders(), response.read())
        finally:
            with proxy.lock:
                proxy.in_flight -= 1

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def read_body(self) -> bytes:
        length, chunks = int(self.headers.get("Content-Length", 0)), []
        for start in range(0, length, CHUNK):
            chunks.append(self.rfile.read(min(CHUNK, length - start)))
            self.pace(chunks[-1])
        return b"".join(chunks)

    def reply(self, status: int, headers: list[tuple[str, str]], body: bytes) -> None:
        self.send_response_only(status)
        kept = {name.lower(): value for name, value in headers if name.lower() not in ("connection", "transfer-encoding")}
        for name, value in ({"content-length": str(len(body))} | kept).items():
            self.send_header(name, value)
        self.end_headers()
        step = CHUNK if self.server.bytes_per_second else max(len(body), 1)
        for start in range(0, 0 if self.command == "HEAD" else len(body), step):
            self.wfile.write(body[start : start + step])
            self.pace(body[start : start + step])

    def pace(self, chunk: bytes) -> None:
        if self.server.bytes_per_second:
            time.sleep(len(chunk) / self.server.bytes_per_second)
