"""Stands in for Google Cloud Storage: its XML API, translated for an S3 server that does the storing and the preconditions.

Usage: gcs.py S3_ENDPOINT PORT
"""

import json
import sys
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import boto3

BUCKET = "gcs"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def ask(self, method, path, body=None, headers=None):
        connection = HTTPConnection(urlsplit(sys.argv[1]).netloc)
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        return response, response.read()

    def translate(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {"Range": self.headers["Range"]} if "Range" in self.headers else {}
        if self.headers["x-goog-if-generation-match"] == "0":
            headers["If-None-Match"] = "*"
        if source := self.headers["x-goog-copy-source"]:
            response, body = self.ask("GET", "/" + unquote(source))
            if response.status != 200:
                return self.answer(response, body)
        self.answer(*self.ask(self.command, self.path, body, headers))

    do_GET = do_HEAD = do_PUT = do_DELETE = translate

    def answer(self, response, body):
        self.send_response_only(response.status)
        kept = {name: response.headers[name] for name in ("ETag", "Last-Modified", "Content-Range", "Content-Length") if name in response.headers}
        for name, value in ({"Content-Length": len(body)} | kept).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


if __name__ == "__main__":
    s3 = boto3.client("s3", "us-east-1", endpoint_url=sys.argv[1], aws_access_key_id="runlog", aws_secret_access_key="runlog-test")
    s3.create_bucket(Bucket=BUCKET)
    anyone = {"Effect": "Allow", "Principal": {"AWS": ["*"]}, "Action": ["s3:*"], "Resource": [f"arn:aws:s3:::{BUCKET}", f"arn:aws:s3:::{BUCKET}/*"]}
    s3.put_bucket_policy(Bucket=BUCKET, Policy=json.dumps({"Version": "2012-10-17", "Statement": [anyone]}))
    ThreadingHTTPServer.request_queue_size = 128
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[2])), Handler).serve_forever()
