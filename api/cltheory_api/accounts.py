"""Whether a connection on loopback comes from the account that runs this process."""

import contextlib
import ipaddress
import os
import struct
import sys
from pathlib import Path
from typing import TypeAlias

import psutil

End: TypeAlias = tuple[str, int]

_UID, _INODE = 7, 9
_READINGS = 3  # The kernel may skip a line while other sockets come and go.


def is_own(client: End, server: End) -> bool:
    """An SSH tunnel's end belongs to whoever opened it. A socket that is closed is nobody's."""
    if sys.platform == "linux":
        owners = (_owner(client, server) for _ in range(_READINGS))
        return next((uid for uid in owners if uid is not None), None) == os.geteuid()
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            mine = (
                process.net_connections("tcp") if process.uids().effective == os.geteuid() else ()
            )
            if any((one.laddr, one.raddr) == (client, server) for one in mine):
                return True
    return False


def _owner(client: End, server: End) -> int | None:
    for table in ("tcp6",) if ":" in client[0] else ("tcp", "tcp6"):
        ends = f" {_as_listed(client, table)} {_as_listed(server, table)} "
        with contextlib.suppress(FileNotFoundError), Path("/proc/net", table).open() as lines:
            for fields in (line.split() for line in lines if ends in line):
                if int(fields[_INODE]):  # Without one, the kernel gives the uid as root's.
                    return int(fields[_UID])
    return None


def _as_listed(end: End, table: str) -> str:
    host, port = end
    mapped = table == "tcp6" and ":" not in host
    packed = ipaddress.ip_address(f"::ffff:{host}" if mapped else host).packed
    return "".join(f"{word:08X}" for (word,) in struct.iter_unpack("=I", packed)) + f":{port:04X}"
