"""A proxy on loopback in front of a test's own store, which counts, delays and fails requests."""

import contextlib
import http.client
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

_BUSY = b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def _body(self):
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0)))
        raw = b""  # It is passed on as it came.
        while size := int((line := self.rfile.readline()).partition(b";")[0], 16):
            raw += line + self.rfile.read(size + 2)
        return raw + line + self.rfile.readline()

    def _answer(self):
        proxy, body = self.server, self._body()
        proxy.requests.append((self.command, self.path))
        fault = proxy.fault(self.command, self.path)
        time.sleep(proxy.delay)
        if fault == "busy":
            status, headers, content = 503, [("Content-Length", len(_BUSY))], _BUSY
        else:
            with contextlib.closing(http.client.HTTPConnection(proxy.store)) as store:
                sent = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
                store.request(self.command, self.path, body or None, sent)
                reply = store.getresponse()
                status, content = reply.status, reply.read()
            headers = [
                each for each in reply.getheaders() if each[0].lower() not in ("transfer-encoding", "connection")
            ]
            headers += [] if reply.getheader("Content-Length") else [("Content-Length", len(content))]
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[: len(content) // 2] if fault == "cut" else content)
        self.close_connection = fault == "cut"

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _answer


class _Proxy(ThreadingHTTPServer):
    request_queue_size = 512


@contextlib.contextmanager
def proxy_for(endpoint):
    """Set its `delay` in seconds, and its `fault(method, path)`, which gives "busy", "cut" or None."""
    with _Proxy(("127.0.0.1", 0), _Handler) as proxy:
        proxy.store, proxy.endpoint = urlsplit(endpoint).netloc, f"http://127.0.0.1:{proxy.server_port}"
        proxy.requests, proxy.delay, proxy.fault = [], 0.0, lambda *_: None
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()
