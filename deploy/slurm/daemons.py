"""Debian's Slurm on loopback: a controller, and one node that claims 4 CPUs and 2 GPUs."""

import os
import secrets
import socket
import subprocess

from deploy.rehearsal.network import isolate
from tests.stack.service import eventually

_CONFIGURATION = """
ClusterName=rehearsal
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=2
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=2048
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
GresTypes=gpu
NodeName=localhost CPUs=4 RealMemory=16384 Gres=gpu:2
PartitionName=shared Nodes=localhost Default=YES PriorityTier=1
PartitionName=owners Nodes=localhost PriorityTier=2 PreemptMode=OFF
"""


def slurm(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, text=True, **options).stdout


def start(folder):
    """The daemons end with the rehearsal's namespaces. Their logs are in the folder."""
    isolate().ip("address add 127.0.0.2/8 dev lo")  # With only 127.0.0.1, glibc resolves nothing.
    socket.sethostname("localhost")
    (folder / "slurm.conf").write_text(_CONFIGURATION.format(folder=folder))
    (folder / "gres.conf").write_text("Name=gpu File=/dev/null\nName=gpu File=/dev/zero\n")
    (key := folder / "munge.key").touch(0o600)
    key.write_bytes(secrets.token_bytes(128))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    files = (f"--{name}={folder}/munge.{name}" for name in ("socket", "pid-file", "seed-file"))
    _spawn(folder, "munged", "--foreground", "--force", f"--key-file={key}", *files)
    eventually((folder / "munge.socket").exists)
    for daemon in ("slurmctld", "slurmd"):
        _spawn(folder, daemon, "-D")
    eventually(lambda: "idle" in slurm("sinfo"), seconds=60)


def _spawn(folder, program, *arguments):
    with (folder / f"{program}.log").open("wb") as log:
        subprocess.Popen([f"/usr/sbin/{program}", *arguments], stdout=log, stderr=log)
