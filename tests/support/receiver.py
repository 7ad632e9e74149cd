"""A webhook's receiver on loopback."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import orjson

from tests.support.server import wait_until


class Receiver:
    """Records each post, then answers with the next of `answers`: a status, or a function of the handler."""

    def __init__(self, tls=None):
        self.posts, self.answers, self.released = [], [], threading.Event()
        receiver = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                answer = receiver.answers.pop(0) if receiver.answers else 204
                receiver.posts.append((self.path, dict(self.headers), body))
                with suppress(OSError):
                    if callable(answer):
                        answer(self)
                    else:
                        self.send_response(answer)
                        self.send_header("Location", "/elsewhere")
                        self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.port = self._server.server_port
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}/hook/s3cret"
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()

    def hang(self, _handler):
        self.released.wait(120)

    def trickle(self, handler):
        while not self.released.wait(0.02):
            handler.wfile.write(b"H")

    def flood(self, handler):
        handler.send_response(200)
        handler.end_headers()
        while not self.released.wait(0.001):
            handler.wfile.write(b"x" * 65536)

    def wait_for(self, count):
        wait_until(lambda: len(self.posts) >= count)

    def ids(self):
        return [headers["webhook-id"] for _, headers, _ in self.posts]

    def types(self):
        return [orjson.loads(body)["type"] for _, _, body in self.posts]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.released.set()
        self._server.shutdown()
        self._server.server_close()
