"""Chooses between a network of a job's own and the machine's, and helps jobs that share that."""

import socket
from functools import cache
from pathlib import Path


def wants_own_network(setting: str) -> bool:
    """RDMA finds its devices by the machine's interfaces, and its jobs often span machines."""
    return setting == "private" if setting else not _has_infiniband()


def free_master_port() -> dict[str, str]:
    """PyTorch's usual port would be the same for all the jobs that share a network."""
    with socket.socket() as probe:
        probe.bind(("", 0))
        return {"MASTER_PORT": str(probe.getsockname()[1])}


def shared_network_note(obstacle: str) -> str:
    return (
        f"jobs share this machine's ports, as they cannot have networks of their own ({obstacle}); "
        'each gets a free MASTER_PORT, and network = "host" on a runner accepts the sharing'
    )


@cache
def _has_infiniband() -> bool:
    return any(Path("/sys/class/infiniband").glob("*"))
