"""A web server on loopback, whose replies the tests script."""

import contextlib
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        route = self.server.routes.get(self.path.partition("?")[0])
        self.close_connection = True
        with contextlib.suppress(ConnectionError):
            if callable(route):
                route(self)
            else:
                self.reply(route or b"", 404 if route is None else 200)

    def do_CONNECT(self):
        """As a proxy, it answers for any host itself, over TLS if the server has a `tunnel`."""
        self.server.requests.append((f"CONNECT {self.path}", self.headers))
        self.send_response(200)
        self.end_headers()
        if self.server.tunnel:
            with self.server.tunnel.wrap_socket(self.connection.dup(), server_side=True) as inner:
                Handler(inner, self.client_address, self.server)
        self.close_connection = bool(self.server.tunnel)

    def reply(self, body=b"", status=200, **headers):
        self.send_response(status)
        for name, value in {"Content_Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serve(tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.routes, server.requests, server.tunnel = {}, [], None
        server.url = f"http{'s' if tls else ''}://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
