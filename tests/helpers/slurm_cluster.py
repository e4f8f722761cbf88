"""A real Slurm with two nodes and no accounting, in network and process namespaces of its own.

It needs root, and Debian's slurm-wlm and munge. None of their services or files are used.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest
from support import wait_until

#: A job in `urgent` preempts those of the other partitions, each in its own way.
CONF = """
ClusterName=test
SlurmctldHost=login(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket,cred_expire=30
StateSaveLocation={home}
SlurmdSpoolDir={home}/%n
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/%n.pid
SlurmctldLogFile={home}/slurmctld.log
SlurmdLogFile={home}/%n.log
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,bf_interval=2,batch_sched_delay=0
PreemptType=preempt/partition_prio
PreemptMode=CANCEL
JobRequeue=0
MaxArraySize=2
KillWait=120
MessageTimeout=30
NodeName=n1 NodeAddr=127.0.0.1 Port=6821 CPUs=2
NodeName=n2 NodeAddr=127.0.0.1 Port=6822 CPUs=2
PartitionName=DEFAULT Nodes=n1,n2 PriorityTier=1
PartitionName=grace Default=YES GraceTime=120
PartitionName=requeue PreemptMode=REQUEUE
PartitionName=cancel
PartitionName=short MaxTime=1
PartitionName=urgent PriorityTier=2 PreemptMode=OFF
"""
#: The first process of the namespaces. They end, with all that is in them, when its input closes.
BOOT = """
set -e
ip link set lo up
# Without an address other than 127.0.0.1, the C library resolves nothing for Slurm.
ip address add 192.0.2.1/32 dev lo
hostname login
printf '127.0.0.1 localhost login n1 n2\\n' > hosts
mount --bind hosts /etc/hosts
mungekey --create --keyfile munge.key
munged --force --key-file munge.key --socket "$PWD/munge.socket" --pid-file munge.pid --log-file munge.log \\
    --seed-file munge.seed
slurmctld
for node in n1 n2; do mkdir $node; unshare --uts sh -c "hostname $node; exec slurmd -N $node"; done
echo up
cat > /dev/null
"""
_SPACES = ("--net", "--pid", "--uts", "--mount")


class Cluster:
    def __init__(self, home):
        self.home = Path(home)
        (self.home / "slurm.conf").write_text(CONF.format(home=home))
        self.environment = {name: it for name, it in os.environ.items() if not name.startswith(("SLURM", "SBATCH"))}
        self.environment |= {"SLURM_CONF": f"{home}/slurm.conf", "PATH": f"{os.environ['PATH']}:/usr/sbin"}
        command = ["unshare", *_SPACES, "--fork", "--kill-child", "--mount-proc", "sh", "-c", BOOT]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, cwd=home, env=self.environment, **pipes)
        assert self.process.stdout.readline() == b"up\n"
        (self.first,) = psutil.Process(self.process.pid).children()

    def start(self, *command, **variables):
        """A command on the login node, in the working folder."""
        entering = ["nsenter", f"--target={self.first.pid}", *_SPACES, f"--wd={os.getcwd()}"]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        return subprocess.Popen([*entering, *map(str, command)], env=self.environment | variables, text=True, **pipes)

    def run(self, *command):
        output = (process := self.start(*command)).communicate(timeout=900)[0]
        assert process.returncode == 0, output
        return output

    def sweep(self, *words, **variables):
        command = (sys.executable, "-m", "runner", "-m", "launcher=slurm", "launcher.rehearse=false")
        return self.start(*command, *words, **variables)

    def jobs(self, *options):
        return self.run("squeue", "--array", "--noheader", "--format=%i", *options).split()

    def processes_on(self, node):
        """All but its daemon."""

        def is_there(process):
            try:
                return process.environ().get("SLURMD_NODENAME") == node
            except psutil.Error:
                return False

        return [it for it in self.first.children(recursive=True) if is_there(it)]

    def close(self):
        self.process.communicate()


@pytest.fixture
def slurm():
    if os.geteuid() or not shutil.which("slurmctld", path=f"{os.environ['PATH']}:/usr/sbin"):
        pytest.skip("it needs root, and the packages slurm-wlm and munge")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(prefix="slurm-") as home:
        cluster = Cluster(home)
        try:
            wait_until(lambda: cluster.run("sinfo", "-h", "-p", "grace", "-o", "%D %T").split() == ["2", "idle"], 60)
            yield cluster
        finally:
            cluster.close()
            print((cluster.home / "slurmctld.log").read_text()[-6000:])
