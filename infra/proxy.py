"""A loopback proxy in front of an emulated service. It counts requests, and can break them."""

import contextlib
import http.client
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Literal

# Answer 503; pass the request on and lose its reply; or drop the connection half way through the reply's body.
Fault = Literal["refuse", "lose", "cut"]


@dataclass
class Request:
    method: str
    path: str
    # The operation of a JSON service, such as PutItem. S3's requests have none.
    operation: str
    body: bytes


@dataclass
class Proxy:
    url: str = ""
    requests: list[Request] = field(default_factory=list)
    fault: Callable[[Request], Fault | None] = lambda _: None


@contextlib.contextmanager
def proxy(port: int) -> Iterator[Proxy]:
    seen = Proxy()

    class Forward(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def forward(self) -> None:
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            operation = self.headers.get("X-Amz-Target", "").rpartition(".")[2]
            request = Request(self.command, self.path, operation, body if operation else b"")
            seen.requests.append(request)
            if (fault := seen.fault(request)) == "refuse":
                self.send_error(503)
                return
            with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as service:
                service.request(self.command, self.path, body, dict(self.headers))
                reply = service.getresponse()
                content = reply.read()
            self.close_connection = fault is not None
            if fault == "lose":
                return
            self.send_response_only(reply.status)
            for name, value in reply.getheaders():
                if name.lower() not in ("content-length", "transfer-encoding"):
                    self.send_header(name, value)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: len(content) // 2] if fault else content)

        do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

        def handle(self) -> None:
            # A reader that has what it wants hangs up.
            with contextlib.suppress(ConnectionError):
                super().handle()

        def log_message(self, format: str, *args: object) -> None:
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 256

    with Server(("127.0.0.1", 0), Forward) as server:
        seen.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield seen
        finally:
            server.shutdown()
