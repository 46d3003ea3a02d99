"""With this folder on PYTHONPATH, every folder seems to be on NFS."""

from types import SimpleNamespace

import psutil

psutil.disk_partitions = lambda all: [SimpleNamespace(mountpoint="/", fstype="nfs4", opts="rw")]
