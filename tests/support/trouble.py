"""A proxy on loopback that stands between a job and a real server, and misbehaves on demand."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3

from tests.support.server import free_port


class Trouble:
    def __init__(self, upstream):
        self.upstream, self.port = upstream, free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.mode, self.authorizations = "down", []
        self.paths, self.passwords, self.retry_after = [], [], "1"
        self.hides_ready, self.scoring_seconds = False, 2.7
        self.certificate = None  # With its key, to speak TLS.
        self._server, self._released = None, threading.Event()

    def become(self, mode):
        """down, stalls, 503, dies after committing, 429, moved, scores slowly, another service, or well."""
        self.mode = mode
        if mode == "down" and self._server:
            self._released.set()
            self._server.shutdown()
            self._server.server_close()
            self._server = None
        elif mode != "down" and not self._server:
            self._released.clear()
            self._server = ThreadingHTTPServer(("127.0.0.1", self.port), self._handler())
            if self.certificate:
                context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                context.load_cert_chain(*self.certificate)
                self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
            threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def _handler(self):
        trouble = self

        class Handler(BaseHTTPRequestHandler):
            def handle_any(self):
                trouble.authorizations.append(self.headers["Authorization"])
                trouble.passwords.append(self.headers["Proxy-Authorization"])
                trouble.paths.append(self.path)
                path = urllib3.util.parse_url(self.path).request_uri  # A proxy is sent the whole URL.
                if trouble.mode == "stalls":
                    return trouble._released.wait(60)
                body = self.rfile.read(int(self.headers["Content-Length"] or 0))
                if trouble.mode in ("503", "another service"):
                    return self.answer(503 if trouble.mode == "503" else 200, b'{"hello": "there"}')
                if trouble.hides_ready and path == "/ready":
                    return self.answer(404, b"")
                if trouble.mode == "429":
                    return self.answer(429, b"", {"Retry-After": trouble.retry_after})
                if trouble.mode == "moved":
                    return self.answer(308, b"", {"Location": trouble.upstream + path})
                if trouble.mode == "scores slowly" and self.command == "POST":
                    trouble._released.wait(trouble.scoring_seconds)
                headers = {
                    name: self.headers[name]
                    for name in ("Content-Type", "Idempotency-Key")
                    if name in self.headers
                }
                response = urllib3.PoolManager().request(
                    self.command, trouble.upstream + path, body=body, headers=headers
                )
                return (
                    None
                    if trouble.mode == "dies after committing"
                    else self.answer(response.status, response.data)
                )

            def answer(self, status, content, headers=None):
                self.send_response(status)
                for name, value in (headers or {}).items():
                    self.send_header(name, value)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *_):
                pass

            do_GET = do_POST = do_PUT = handle_any

        return Handler
