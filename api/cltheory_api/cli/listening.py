"""Where the service listens, and whether it may."""

import errno
import socket
from typing import NamedTuple

from cltheory_service.errors import Conflict
from cltheory_service.runtime.processes import ports
from cltheory_service.settings import Settings


class Endpoint(NamedTuple):
    host: str
    port: int | None
    """None means the usual one or, if that is taken, a free one."""
    usual: int
    host_option: str
    port_option: str

    def listen(self) -> socket.socket:
        host, port = self.host, self.port
        try:
            if port is None:
                return ports.listen_preferring(self.usual, host)
            return ports.listen(port, host)
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                wanted = "an address of this machine, or 0.0.0.0 for all of them"
                fix = f"give {self.host_option} {wanted}"
                raise Conflict(f"cannot listen on {host} ({error.strerror}); {fix}") from None
            fix = f"choose another, or leave {self.port_option} out to get a free one"
            raise Conflict(f"cannot listen on port {port} ({error.strerror}); {fix}") from None


def api_endpoint(host: str, port: int | None) -> Endpoint:
    return Endpoint(host, port, 8000, "--host", "--port")


def mlflow_endpoint(settings: Settings) -> Endpoint:
    options = "CLTHEORY_MLFLOW_BIND", "CLTHEORY_MLFLOW_PORT"
    return Endpoint(settings.mlflow_bind, settings.mlflow_port, 5000, *options)


def proxies_of(settings: Settings) -> list[str]:
    return settings.allowed_hosts.replace(",", " ").split()


def check_exposure(settings: Settings, host: str, *, has_token: bool) -> bool:
    """Whether other machines can reach the service. Raises `Conflict` if so, without a token."""
    proxies = proxies_of(settings)
    outside = [one for one in (host, settings.mlflow_bind) if not ports.is_loopback(one)]
    if (proxies or outside) and not has_token:
        where = "behind a proxy" if proxies else f"on {outside[0]}"
        raise Conflict(
            f"will not listen {where} without a token, since anybody could then use the service; "
            "make one with `cltheory token create NAME --admin`"
        )
    return bool(proxies or outside)
