import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
from sqlalchemy import text

from cltheory_service.errors import Conflict, Unavailable
from cltheory_service.settings import Settings
from cltheory_service.stored_state import open_state


@pytest.fixture
def mount(monkeypatch, tmp_path):
    def seem(kind, options):
        mounts = [("/", "ext4", "rw"), (tmp_path, "autofs", "rw"), (tmp_path, kind, options)]
        found = [SimpleNamespace(mountpoint=m, fstype=k, opts=o) for m, k, o in mounts]
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: found)

    return seem


def journal(home):
    with open_state(Settings(home=home)) as state:
        return state.db.scalar(text("PRAGMA journal_mode"))


@pytest.mark.parametrize("kind", [("nfs4", "rw,local_lock=none"), ("lustre", "rw,flock")], ids=str)
def test_a_home_on_a_network_has_no_write_ahead_log_wherever_it_was_made(home, mount, kind):
    assert journal(home) == "wal"
    mount(*kind)
    assert journal(home) == "truncate"
    mount("xfs", "rw")
    assert journal(home) == "wal"


@pytest.mark.parametrize(
    "kind", [("nfs", "rw,nolock"), ("lustre", "localflock"), ("lustre", "rw"), ("beegfs", "rw")]
)
def test_one_whose_locks_are_local_is_refused_with_the_fix(home, mount, kind):
    mount(*kind)
    with pytest.raises(Unavailable, match="set CLTHEORY_HOME to a folder on a local disk"):
        journal(home)
    assert not (home / "cltheory.db").exists()


def test_a_service_on_another_machine_is_seen_where_only_posix_locks_are_shared(home, mount):
    mount("gpfs", "rw")
    home.mkdir()
    hold = (
        "import fcntl, sys; fcntl.lockf(f := open(sys.argv[1], 'a'), fcntl.LOCK_EX); input('held')"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([sys.executable, "-c", hold, home / "lock.posix"], **pipes) as other:
        other.stdout.read(4)
        with pytest.raises(Conflict, match="another cltheory"):
            journal(home)
