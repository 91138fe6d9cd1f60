"""Model servers on loopback: two real ones, and one that fails as it is told."""

import json
import socket
import subprocess
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests

from benchmarks.llama_cpp import program
from tomutils.models.endpoint import GREETING

LLAMA_SERVER = program("llama-server")


@contextmanager
def started(command, log):
    """Run `command` with a free port, and give its address once it is healthy."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    where = ["--host", "127.0.0.1", "--port", str(port)]
    with (
        log.open("w") as output,
        subprocess.Popen([*command, *where], stdout=output, stderr=output) as server,
    ):
        try:
            deadline = time.monotonic() + 240
            while not is_healthy(port):
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.3)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def is_healthy(port):
    with suppress(requests.RequestException):
        return requests.get(f"http://127.0.0.1:{port}/health", timeout=5).ok
    return False


def completion(content, finish="stop", tokens=(), usage=None, **message):
    """A response's body. Each of `tokens` maps alternatives to log-probabilities, itself first."""
    scored = [
        {
            "token": next(iter(top)),
            "top_logprobs": [{"token": token, "logprob": logp} for token, logp in top.items()],
        }
        for top in tokens
    ]
    choice = {"message": {"role": "assistant", "content": content, **message}}
    choice |= {"finish_reason": finish, "logprobs": {"content": scored} if scored else None}
    return {"choices": [choice], "usage": usage and {"prompt_tokens": usage}}


@contextmanager
def faulty(respond, greets=False):
    """`respond(body)` gives a status, a text or else the whole body, and perhaps headers.

    Yields the address, and the requests so far. Unless it `greets`, an endpoint's opening request
    is answered for it, and is not listed.
    """
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if body["messages"][0]["content"] == GREETING and not greets:
                status, data, headers = 200, "Hello.", {}
            else:
                seen.append(body | {name.lower(): value for name, value in self.headers.items()})
                status, data, headers, *_ = *respond(body), {}
            if data is None or isinstance(data, str):
                data = completion(data) if status == 200 else {"error": {"message": data}}
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            for name, value in (headers or {"retry-after-ms": "1"}).items():
                self.send_header(name, value)
            with suppress(ConnectionError):
                self.end_headers()
                self.wfile.write(data if isinstance(data, bytes) else json.dumps(data).encode())

        def log_message(self, *_): ...

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", seen
        finally:
            server.shutdown()
