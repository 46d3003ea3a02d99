"""Ports on loopback."""

import socket

LOOPBACK = "127.0.0.1"


def listen(port: int) -> socket.socket:
    """A listening socket. Port 0 means any free one."""
    return socket.create_server((LOOPBACK, port))


def listen_preferring(port: int) -> socket.socket:
    """A listening socket on the usual port or, if that is taken, on a free one."""
    try:
        return listen(port)
    except OSError:
        return listen(0)


def port_of(listener: socket.socket) -> int:
    port: int = listener.getsockname()[1]
    return port
