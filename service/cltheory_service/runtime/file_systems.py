"""What SQLite can rely on in a folder, which on a cluster is seldom on a local disk."""

from pathlib import Path

import psutil

from cltheory_service.errors import Unavailable

_WITH_SHARED_LOCKS = ("nfs", "lustre", "gpfs", "ceph", "wekafs", "panfs", "gfs2", "ocfs2", "fuse.")
_WITHOUT = ("beegfs", "cifs", "smb", "afs", "dvs", "fuse.sshfs", "fuse.glusterfs", "fuse.rclone")
_LOCAL_LOCKS = {"nolock", "local_lock=all", "local_lock=posix", "localflock", "noflock"}


def is_on_network(path: Path) -> bool:
    return _mount(path)[0].startswith(_WITH_SHARED_LOCKS + _WITHOUT)


def journal_mode(database: Path) -> str:
    """A write-ahead log needs shared memory. A rollback journal needs only locks, and is slower."""
    return "TRUNCATE" if is_on_network(database) else "WAL"


def check_locks_reach_all_machines(folder: Path) -> None:
    """Or two machines could each hold the lock, and corrupt the database between them."""
    kind, options = _mount(folder)
    local = options & _LOCAL_LOCKS if kind.startswith(_WITH_SHARED_LOCKS) else set()
    if kind == "lustre" and "flock" not in options:
        local = local or {"no flock"}
    if local or kind.startswith(_WITHOUT):
        raise Unavailable(
            f"{folder} is on a network file system ({', '.join([kind, *sorted(local)])}) whose "
            "locks may not reach other machines, so SQLite is not safe there; set CLTHEORY_HOME "
            "to a folder on a local disk. In a Slurm job, use one under $TMPDIR, and copy it back"
        )


def _mount(path: Path) -> tuple[str, set[str]]:
    """The type and the options of the file system that holds it. A later mount hides others."""
    mounts = {Path(one.mountpoint): one for one in psutil.disk_partitions(all=True)}
    found = next((mounts[place] for place in (path, *path.parents) if place in mounts), None)
    return (found.fstype, {*found.opts.split(",")}) if found else ("", set())
