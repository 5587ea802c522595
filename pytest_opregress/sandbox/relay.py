"""Joins two connections."""

import socket
from contextlib import suppress

from pytest_opregress.processes.threads import in_background


def relay(one: socket.socket, other: socket.socket) -> None:
    """Returns once both directions have ended, with both closed."""
    with one, other:
        for end in (one, other):
            end.settimeout(None)
            with suppress(OSError):  # One of them may be a Unix socket.
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = in_background("network", _copy, other, one)
        _copy(one, other)
        back.join()


def _copy(source: socket.socket, sink: socket.socket) -> None:
    direction = socket.SHUT_RDWR
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        direction = socket.SHUT_WR
    with suppress(OSError):
        sink.shutdown(direction)
