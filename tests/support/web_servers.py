"""HTTP servers on loopback, which log their requests and can be made to fail."""

import http.client
import re
import socket
import ssl
import struct
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit
from zlib import crc32

# A "lost reply", a "short body" and a "stall" come after the server has done what was asked.
FAULTS = ["reset", "lost reply", "short body", "stall", 429, 500, 503, 403]


@dataclass
class Request:
    method: str
    target: str
    headers: http.client.HTTPMessage
    body: bytes
    began: float = field(default_factory=time.monotonic)
    ended: float = 0
    bytes_sent: int = 0

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def query(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))


@dataclass
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict = field(default_factory=dict)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def serve(self):
        size = int(self.headers.get("content-length", 0))
        request = Request(self.command, self.path, self.headers, self.rfile.read(size))
        if len(request.body) < size:
            return
        fault = self.server.admit(request)
        if fault == "reset":
            self.reset()
            return
        reply = Reply(fault) if fault and isinstance(fault, int) else self.server.answer(request)
        request.ended, request.bytes_sent = time.monotonic(), len(reply.body)
        if fault == "lost reply" or (fault == "short body" and not reply.body):
            self.reset()
        elif fault == "stall" and not reply.body:
            self.wait_until_closed()
        else:
            self.send(reply, fault)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = serve

    def send(self, reply, fault):
        self.send_response_only(reply.status)
        for name, value in ({"content-length": len(reply.body)} | reply.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            is_cut = fault in ("short body", "stall")
            self.wfile.write(reply.body[: len(reply.body) // 2] if is_cut else reply.body)
            self.close_connection = is_cut
        if fault == "stall":
            self.wait_until_closed()

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def wait_until_closed(self):
        self.rfile.read(1)
        self.close_connection = True

    def handle(self):
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()


class Server(ThreadingHTTPServer):
    """`answer` makes the reply to a request. `fault` may name what goes wrong with the nth request."""

    request_queue_size = 128

    def __init__(self, answer, certificate=None, port=0):
        super().__init__(("127.0.0.1", port), Handler)
        self.answer, self.requests, self.lock = answer, [], threading.Lock()
        self.fault = lambda _number, _request: None
        self.url = f"http://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, Path(certificate).with_suffix(".key"))
            self.socket = context.wrap_socket(self.socket, server_side=True)
            self.url = self.url.replace("http", "https")
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def admit(self, request):
        with self.lock:
            self.requests.append(request)
            number = len(self.requests) - 1
        return self.fault(number, request)

    def bytes_sent(self):
        return sum(request.bytes_sent for request in self.requests)

    def rounds(self):
        """The longest chain of requests in which each began after the one before it had ended."""
        count, free_at = 0, 0
        for request in sorted(self.requests, key=lambda request: request.ended):
            if request.began >= free_at:
                count, free_at = count + 1, request.ended
        return count


def forwarding_to(port):
    """The Host header stays as it is, so that signatures hold."""

    def answer(request):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        target = re.sub(r"^http://[^/]*", "", request.target)
        connection.request(request.method, target, request.body or None, dict(request.headers))
        response = connection.getresponse()
        headers = {name.lower(): value for name, value in response.getheaders()}
        headers.pop("transfer-encoding", None)
        return Reply(response.status, response.read(), headers)

    return answer


def file_reply(request, path, honours_ranges=True):
    if not path.is_file():
        return Reply(404)
    data = path.read_bytes()
    headers = {"etag": f'"{crc32(data)}"'}
    asked = re.fullmatch(r"bytes=(\d+)-(\d+)", request.headers.get("range", ""))
    if not (asked and honours_ranges):
        return Reply(200, data, headers)
    first, last = int(asked[1]), min(int(asked[2]), len(data) - 1)
    if first > last:
        return Reply(416)
    return Reply(
        206, data[first : last + 1], headers | {"content-range": f"bytes {first}-{last}/{len(data)}"}
    )


def files_of(folder, honours_ranges=True):
    folder = Path(folder).resolve()
    return lambda request: file_reply(request, folder / request.path[1:], honours_ranges)
