"""Listening sockets, by default on loopback."""

import ipaddress
import socket

LOOPBACK = "127.0.0.1"


def listen(port: int, host: str = LOOPBACK) -> socket.socket:
    """A listening socket. Port 0 means any free one."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family)


def listen_preferring(port: int, host: str = LOOPBACK) -> socket.socket:
    """A listening socket on the usual port or, if that is taken, on a free one."""
    try:
        return listen(port, host)
    except OSError:
        return listen(0, host)


def is_loopback(host: str) -> bool:
    """Any name but localhost may resolve to anything, so counts as outside."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
