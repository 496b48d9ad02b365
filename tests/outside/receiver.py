"""A sink's other end."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Receiver(ThreadingHTTPServer):
    """Answers with whatever `decide` returns: a status, headers and perhaps a body, or None to drop the connection."""

    def __init__(self):
        self.accepted, self.decide = [], lambda body: (200, {})
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                if answer := receiver.decide(body):
                    if answer[0] == 200:
                        receiver.accepted.append((dict(self.headers), body))
                    reply = b"".join(answer[2:])
                    self.send_response(answer[0])
                    for name, value in (answer[1] | {"Content-Length": str(len(reply))}).items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.write(reply)

            def log_message(self, *_):
                pass

        super().__init__(("127.0.0.1", 0), Handler)

    def handle_error(self, *_):
        """A sender that timed out or was killed is expected."""

    def sink(self, kind, more="", name="sink"):
        return f"[[sink]]\nname = '{name}'\nkind = '{kind}'\nurl = 'http://127.0.0.1:{self.server_port}/hook'\n{more}\n"

    def numbers(self):
        return sorted(int(run) for _, body in self.accepted if (run := json.loads(body)["run_id"]))
