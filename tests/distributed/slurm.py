"""A private Slurm cluster of two nodes on this machine, from Debian's packages. It needs root."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support import free_ports, needs

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={0}
SlurmUser=root
AuthInfo=socket={folder}/munge
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/controller.pid
SlurmdPidFile={folder}/%n.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SlurmdParameters=config_overrides
ReturnToService=2
NodeName={host} NodeAddr=127.0.0.1 Port={1} CPUs=2
NodeName=localhost NodeAddr=127.0.0.1 Port={2} CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
"""


@contextmanager
def cluster():
    """Yields the environment for srun and sbatch."""
    path = f"{os.environ['PATH']}:/usr/sbin"
    programs = all(shutil.which(name, path=path) for name in ("munged", "slurmctld", "slurmd"))
    needs(programs and os.geteuid() == 0, "root, and Debian's slurmctld, slurmd and slurm-client")
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        host = socket.gethostname().partition(".")[0]
        (folder / "slurm.conf").write_text(CONFIG.format(*free_ports(3), host=host, folder=folder))
        (folder / "key").write_bytes(os.urandom(128))
        env = os.environ | {"SLURM_CONF": str(folder / "slurm.conf"), "PATH": path}
        env["HOROVOD_GLOO_IFACE"] = "lo"  # the nodes are one machine
        log = stack.enter_context((folder / "log").open("w"))

        def start(*line):
            process = subprocess.Popen(line, env=env, stdout=log, stderr=log)
            stack.callback(process.wait)
            stack.callback(process.terminate)

        def wait_for(ready):
            deadline = time.monotonic() + 60
            while not ready():
                assert time.monotonic() < deadline, (folder / "log").read_text()
                time.sleep(0.3)

        def idle():
            states = subprocess.run(["sinfo", "-hNo%t"], env=env, capture_output=True, check=False)
            return states.stdout.split() == [b"idle"] * 2

        places = {"socket": "munge", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "-Ff", *(f"--{option}={folder / name}" for option, name in places.items()))
        wait_for((folder / "munge").exists)
        start("slurmctld", "-D")
        for node in (host, "localhost"):
            start("slurmd", "-D", "-N", node)
        wait_for(idle)
        yield env
