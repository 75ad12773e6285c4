"""A TCP relay on loopback that behaves like the way to an object store."""

import fcntl
import os
import socket
import threading
import time
from contextlib import suppress

SECONDS_PER_REQUEST = 0.03
BYTES_PER_SECOND = 80e6  # of each connection
PIPE_SIZE = 1 << 20


class Connection:
    def __init__(self, client: socket.socket, port: int) -> None:
        self.is_between_requests = True
        server = socket.create_connection(("127.0.0.1", port))
        for source, target in ((client, server), (server, client)):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self.relay, args=(source, target, source is client), daemon=True).start()

    def relay(self, source: socket.socket, target: socket.socket, is_request: bool) -> None:
        """The bytes stay in the kernel, so that the relay leaves the cores to the programs that are timed."""
        outlet, inlet = os.pipe()
        fcntl.fcntl(inlet, fcntl.F_SETPIPE_SZ, PIPE_SIZE)
        with suppress(OSError):
            free_at = 0.0
            while count := os.splice(source.fileno(), inlet, PIPE_SIZE):
                starts_request = is_request and self.is_between_requests
                self.is_between_requests = not is_request
                free_at = max(free_at, time.monotonic()) + count / BYTES_PER_SECOND
                free_at += SECONDS_PER_REQUEST * starts_request
                time.sleep(max(0.0, free_at - time.monotonic()))
                while count:
                    count -= os.splice(outlet, target.fileno(), count)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
        os.close(outlet)
        os.close(inlet)


def slow_link_to(port: int) -> str:
    """Returns the relay's URL. It lasts as long as the process."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=512)

    def accept() -> None:
        while True:
            Connection(listener.accept()[0], port)

    threading.Thread(target=accept, daemon=True).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}"
