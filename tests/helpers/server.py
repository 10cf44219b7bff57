"""An HTTP file server on loopback with injectable faults."""

import contextlib
import http.server
import threading
import types


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.request_count += 1
        fault = server.faults.pop(0) if server.faults else None
        body = (server.directory / self.path.lstrip("/")).read_bytes()
        self.send_response(fault if isinstance(fault, int) else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with contextlib.suppress(ConnectionError):
            self.wfile.write(body[: len(body) // 2] if fault in ("stall", "disconnect") else body)
            if fault == "stall":
                self.rfile.read()  # Blocks until the client disconnects.

    def log_message(self, *arguments):
        pass


class Server(http.server.ThreadingHTTPServer):
    """Serves `directory` at `url`. Each request consumes one of `faults`: a status code, "stall" or "disconnect"."""

    def __init__(self, directory):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.directory = directory
        self.faults = []
        self.request_count = 0
        self.url = f"http://127.0.0.1:{self.server_port}/"
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def go_offline(self):
        self.shutdown()
        self.server_close()


@contextlib.contextmanager
def serve_directory(directory, monkeypatch):
    """Yields a `Server` that is reached without a proxy, and removes pooch's delay between retries."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("pooch.core.time", types.SimpleNamespace(sleep=lambda seconds: None))
    server = Server(directory)
    try:
        yield server
    finally:
        server.go_offline()
