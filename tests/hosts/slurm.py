"""A real Slurm cluster on the hosts of a lab."""

import subprocess
from pathlib import Path

from lab import Lab, wait_until

CONFIGURATION = """
ClusterName=lab
SlurmctldHost=host0
AuthType=auth/none
CredType=cred/none
SlurmUser=root
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdSpoolDir={folder}/%n/spool
SlurmdPidFile={folder}/%n/slurmd.pid
TmpFS={folder}/%n
NodeName={nodes} CPUs=4
PartitionName=all Nodes=ALL Default=YES
"""


def overlay(unpacked: Path) -> None:
    """Makes Debian's unpacked packages look installed, to the labs that are made from now on."""
    layers = f"lowerdir={unpacked}/usr:/usr"
    subprocess.run(["mount", "--types", "overlay", "--options", layers, "slurm", "/usr"], check=True)


def start(lab: Lab) -> dict[str, str]:
    """Starts a node on each host, and returns the variables that Slurm's commands need."""
    path = lab.folder / "slurm.conf"
    nodes = ",".join(host.name for host in lab.hosts)
    path.write_text(CONFIGURATION.format(folder=lab.folder, nodes=nodes))
    variables = {"SLURM_CONF": str(path)}
    head = lab.hosts[0]
    daemons = [head.start("slurmctld", "-D", "-i", env=variables)]
    daemons += [host.start("slurmd", "-D", env=variables) for host in lab.hosts]

    def all_are_idle() -> bool:
        for daemon in daemons:
            assert daemon.process.poll() is None, daemon.output()
        states = head.run("sinfo", "--noheader", "--Node", "--format=%t", env=variables).output
        return states.split() == ["idle"] * len(lab.hosts)

    wait_until("Slurm's nodes are idle", all_are_idle)
    return variables
