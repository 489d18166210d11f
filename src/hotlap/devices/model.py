"""What is known of a machine's accelerators."""

from msgspec import Struct


class Reading(Struct, frozen=True):
    """A device's state at one moment. What its driver does not tell is None."""

    used_memory: int | None = None  # bytes
    utilisation: int | None = None  # percent
    processes: tuple[str, ...] = ()  # those that compute on it, as "PID name"
    drives_display: bool = False  # Then memory is in use that no job left behind.
    fault: str = ""  # such as uncorrected memory errors


class Device(Struct, frozen=True):
    kind: str  # cuda, rocm, mps, tpu, or any that is declared
    id: str  # what jobs are told
    index: int  # among all the machine's devices of its kind
    model: str = ""
    memory: int = 0  # bytes; 0 if unknown
    nodes: tuple[str, ...] = ()  # its own files under /dev; slices of one card share theirs
    reading: Reading | None = None  # None if it has no probe
    lock_id: str = ""  # for one that another user or process may know by another id
    listed_as: str = ""  # what this process's runtimes call it, if that is certain

    @property
    def key(self) -> str:
        return f"{self.kind}:{self.lock_id or self.id}"

    @property
    def is_slice(self) -> bool:
        """Whether it is a MIG slice of a card."""
        return self.key.startswith("cuda:MIG-")


class DeviceInventory(Struct, frozen=True):
    devices: tuple[Device, ...] = ()  # those that Hotlap may use
    nodes: tuple[str, ...] = ()  # of every device, even those that it may not
    versions: dict[str, str] = {}  # "nvidia" and "amdgpu" drivers; the newest "cuda" that runs
    warnings: tuple[str, ...] = ()


class HostResources(Struct, frozen=True):
    cpus: int
    memory: int
