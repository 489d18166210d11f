"""Finds NVIDIA's GPUs through NVML, the driver's own library."""

import importlib
from typing import Any

from hotlap.devices.probes import drivers, nvidia
from hotlap.devices.probes.drivers import ProbeError, VendorReport
from hotlap.devices.probes.nvidia import Card, GpuProcess, Part

_RECOVERY_ACTION_FIELD = 230  # Older bindings have no name for it.
_RESET_ACTIONS = {1, 2, 4, 6, 7}  # The others concern only links between GPUs.


def has_driver() -> bool:
    return any(map(drivers.exists, ["/dev/nvidiactl", "/proc/driver/nvidia", "/dev/dxg"]))


def probe() -> VendorReport:
    return drivers.call("NVML", lambda: _Library(importlib.import_module("pynvml")).probe())


class _Library:
    def __init__(self, nvml: Any) -> None:
        self._nvml = nvml

    def probe(self) -> VendorReport:
        # Not kept open between looks, as that would stop the owner from resetting a GPU.
        try:
            self._nvml.nvmlInit()
            try:
                return self._vendor_report()
            finally:
                self._nvml.nvmlShutdown()
        except self._nvml.NVMLError as error:
            lacks_library = error.value == self._nvml.NVML_ERROR_LIBRARY_NOT_FOUND
            if lacks_library and drivers.exists("/dev/dxg"):
                return VendorReport()  # WSL has that node for any vendor's GPU.
            raise ProbeError(f"NVML failed: {error}; check the NVIDIA driver") from None

    def _vendor_report(self) -> VendorReport:
        cards, warnings, forbidden = [], [], 0
        for position in range(self._nvml.nvmlDeviceGetCount()):
            try:
                handle = self._nvml.nvmlDeviceGetHandleByIndex(position)
                cards.append(self._card(handle, position - forbidden))
            except self._nvml.NVMLError as error:
                if error.value == self._nvml.NVML_ERROR_NO_PERMISSION:
                    forbidden += 1  # CUDA does not count it either.
                else:
                    warnings.append(f"NVIDIA GPU {position} is left out: {error}; check dmesg")
        cuda = self._ask("SystemGetCudaDriverVersion")
        cuda_version = f"{cuda // 1000}.{cuda % 1000 // 10}" if cuda else ""
        driver_version = self._ask("SystemGetDriverVersion")
        return nvidia.vendor_report(cards, driver_version, cuda_version, warnings)

    def _ask(self, question: str, *arguments: object) -> Any:
        """None if this device, driver or user cannot tell. A lost device is still an error."""
        nvml = self._nvml
        try:
            function = getattr(nvml, f"nvml{question}", None)
            return function(*arguments) if function else None
        except nvml.NVMLError as error:
            if error.value in (nvml.NVML_ERROR_GPU_IS_LOST, nvml.NVML_ERROR_RESET_REQUIRED):
                raise
            return None

    def _card(self, handle: object, number: int) -> Card:
        whole = self._part(handle)
        is_sliced, _ = self._ask("DeviceGetMigMode", handle) or (0, 0)
        *_, remap_pending, remap_failed = self._ask("DeviceGetRemappedRows", handle) or (0, 0)
        fields = self._ask("DeviceGetFieldValues", handle, [_RECOVERY_ACTION_FIELD]) or ()
        needs_reset = (
            remap_pending
            or self._ask("DeviceGetRetiredPagesPendingStatus", handle)
            or any(not field.nvmlReturn and field.value.uiVal in _RESET_ACTIONS for field in fields)
        )
        return Card(
            number=number,
            whole=whole,
            slices=self._slices(handle, whole.uuid) if is_sliced else None,
            minor=self._ask("DeviceGetMinorNumber", handle),
            display_is_active=bool(self._ask("DeviceGetDisplayActive", handle)),
            remapping_failed=bool(remap_failed),
            needs_reset=bool(needs_reset),
        )

    def _slices(self, card: object, card_uuid: str) -> list[Part]:
        slices = []
        for position in range(self._ask("DeviceGetMaxMigDeviceCount", card) or 0):
            handle = self._ask("DeviceGetMigDeviceHandleByIndex", card, position)
            if handle is not None:
                old_id = nvidia.old_slice_id(
                    card_uuid,
                    self._nvml.nvmlDeviceGetGpuInstanceId(handle),
                    self._nvml.nvmlDeviceGetComputeInstanceId(handle),
                )
                slices.append(self._part(handle, old_id))
        return slices

    def _part(self, handle: object, *aliases: str) -> Part:
        nvml, uuid = self._nvml, self._nvml.nvmlDeviceGetUUID(handle)
        # The first version counts what the driver reserves as used.
        memory = self._ask("DeviceGetMemoryInfo", handle, nvml.nvmlMemory_v2)
        memory = memory or self._ask("DeviceGetMemoryInfo", handle)
        rates = self._ask("DeviceGetUtilizationRates", handle)
        since_reset = (nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC)
        return Part(
            uuid=uuid,
            model=self._ask("DeviceGetName", handle) or "",
            memory=memory.total if memory else None,
            used_memory=memory.used if memory else None,
            utilisation=rates.gpu if rates else None,
            processes=self._processes(handle),
            uncorrected_errors=self._ask("DeviceGetTotalEccErrors", handle, *since_reset) or 0,
            aliases=aliases,
        )

    def _processes(self, handle: object) -> list[GpuProcess]:
        computing = self._pids("Compute", handle) | self._pids("MPSCompute", handle)
        drawing = self._pids("Graphics", handle)
        return [
            GpuProcess(pid, self._process_name(pid), pid in computing, pid in drawing)
            for pid in sorted(computing | drawing)
        ]

    def _pids(self, activity: str, handle: object) -> set[int]:
        question = f"DeviceGet{activity}RunningProcesses"
        processes = self._ask(question, handle)
        if processes is None:  # Drivers before 510 lack the newest version.
            processes = self._ask(f"{question}_v2", handle)
        return {process.pid for process in processes or ()}

    def _process_name(self, pid: int) -> str:
        try:
            return str(self._ask("SystemGetProcessName", pid) or "")
        except UnicodeDecodeError:
            return ""
