import json
import os
import platform
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import pynvml
import pytest

from hotlap.config import DeclaredDevice, Runner
from hotlap.devices import discovery, visible
from hotlap.devices.matching import match
from hotlap.devices.model import Device, DeviceInventory, Reading
from hotlap.devices.probes import drivers
from tests.shared import SHARED, needs_shared

MIB, GIB = 1 << 20, 1 << 30
SAMPLES = SHARED / "samples"


class Machine:
    """A PATH, /dev, /proc and /sys of the test's own."""

    def __init__(self, root):
        self.root = root
        self.path = root / "bin"
        self.path.mkdir()

    def write(self, path, text=""):
        file = self.root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def script(self, name, body):
        self.write(f"bin/{name}", f"#!/bin/sh\nPATH={os.defpath}\n{body}\n").chmod(0o755)

    def tool(self, name, output, listing=""):
        report, listed = self.write(f"{name}.out", output), self.write(f"{name}.list", listing)
        self.script(name, f'if [ "$1" = -L ]; then cat "{listed}"; else cat "{report}"; fi')

    def inventory(self, declared=(), **env):
        return discovery.find_devices(declared, {"PATH": str(self.path)} | env)

    def ids(self, declared=(), **env):
        return [device.id for device in self.inventory(declared, **env).devices]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(drivers, "ROOT", str(tmp_path))
    monkeypatch.setattr(platform, "system", lambda: "Linux")
    return Machine(tmp_path)


def smi_report(*gpus):
    """Each GPU is its UUID, and then any further elements."""
    bodies = [
        f"<gpu><uuid>{uuid}</uuid><product_name>T4</product_name><minor_number>{minor}</minor_number>"
        f"<fb_memory_usage><total>16 MiB</total><used>{minor} MiB</used></fb_memory_usage>{more}</gpu>"
        for minor, (uuid, _, more) in enumerate(gpu.partition(" ") for gpu in gpus)
    ]
    return f"<nvidia_smi_log>{''.join(bodies)}</nvidia_smi_log>"


def rocm_report(*unique_ids):
    return json.dumps(
        {
            f"card{n}": {"PCI Bus": f"0000:{n + 10:02X}:00.0", "Unique ID": unique_id}
            for n, unique_id in enumerate(unique_ids)
        }
    )


THREE = ("GPU-aa11", "GPU-aa22", "GPU-bb33")

# fmt: off
NVIDIA_SAMPLES = {
    # id, model, MiB, has a minor number, reading, driver, CUDA
    "a10g.xml": ("GPU-9a9a6c50-2a47-2f51-a902-b82c3b127e94", "NVIDIA A10G", 23028, True, Reading(22 * MIB, 0, (), True), "515.105.01", "11.7"),
    "gtx-1070-ti.xml": ("GPU-f9ba66fc-a7f5-94c5-da19-019ef2f9c665", "GeForce GTX 1070 Ti", 4096, False, Reading(42 * MIB, 0), None, None),
    "gtx-1660-ti.xml": ("GPU-304a277d-3545-63b8-3a36-dfde3c992989", "Graphics Device", 5912, True, Reading(0, 0), "418.43", "10.1"),
    "quadro-p2000-v12.xml": ("GPU-396caaed-39ca-3199-2e68-717cdb786ec6", "Quadro P2000", 5120, True, Reading(MIB, 0), "525.125.06", "12.0"),
    "quadro-p400.xml": ("GPU-8f750be4-dfbc-23b9-b33f-da729a536494", "Quadro P400", 1998, True, Reading(0, 0), "418.43", "10.1"),
    "rtx-3060-v12.xml": ("GPU-d6889ff6-2523-9142-ca3c-1ca3f396a625", "NVIDIA GeForce RTX 3060", 12288, True, Reading(116 * MIB, 0), "570.124.04", "12.8"),
    "rtx-3080-v12.xml": ("GPU-19d6d965-2acc-f646-00f8-4c76979aabb4", "NVIDIA GeForce RTX 3080", 10240, False, Reading(1128 * MIB, 0, (), True), "536.40", "12.2"),
    "rtx-3080-v13.xml": ("GPU-19d6d965-2acc-f646-00f8-4c76979aabb4", "NVIDIA GeForce RTX 3080", 10240, True, Reading(9184 * MIB, 65), "595.58.03", "13.2"),
    "rtx-3090-v12.xml": ("GPU-12345678-aaaa-bbbb-cccc-0123456789ab", "NVIDIA GeForce RTX 3090", 24576, True, Reading(MIB, 0), "525.147.05", "12.0"),
    "rtx-4000-sff-ada-v13.xml": ("GPU-37037c3f-65c8-ec4d-24a9-420204ad8026", "NVIDIA RTX 4000 SFF Ada Generation", 20475, True, Reading(3534 * MIB, 0, ("4937 python",), True), "595.84", "13.2"),
    "tesla-t4.xml": ("GPU-d37e67a5-91dd-3774-a5cb-99096249601a", "Tesla T4", 15360, True, Reading(1032 * MIB, 0, ("5762 python",), True), "515.105.01", "11.7"),
}
MI100, NAVI = "Arcturus GL-XL [Instinct MI100]", "Navi 22 [Radeon RX 6700/6700 XT / 6800M]"
ROCM_SAMPLES = {
    # ids, model, bytes, bytes used, driver
    "mi100_rocm571.json": ([f"0000:{bus}:00.0" for bus in ("1e", "22", "3f", "43", "46", "49")], MI100, 34342961152, 6782976, "6.2.4"),
    "mi100_rocm602.json": (["GPU-79ccd55167a2124a", "GPU-04edfb117a17a07d", "GPU-d4a9ec48d03d261d", "GPU-1b9dd972253c3736"], MI100, 34342961152, 6750208, "6.3.6"),
    "rx6700xt_rocm430.json": (["0000:07:00.0"], "AMD GPU 0x73df", 12868124672, 1622728704, "6.3.6"),
    "rx6700xt_rocm571.json": (["0000:07:00.0"], NAVI, 12868124672, 1564491776, "6.3.6"),
    "rx6700xt_rocm602.json": (["0000:07:00.0"], NAVI, 12868124672, 1572757504, "6.3.6"),
    "rx6700xt_rocm612.json": (["0000:07:00.0"], NAVI, 12868124672, 1572745216, "6.3.6"),
    "vega-10-XT.json": (["GPU-02150e7d042a1124"], "AMD GPU 0x6861", 17163091968, 17776640, "5.9.25"),
    "vega-20-WKS-GL-XE.json": (["GPU-02f048617326b1ea"], "Radeon Instinct MI50 32GB", 34342961152, 10850304, "5.9.17"),
}
# fmt: on
MIG_SAMPLE, MIG_CARD = "a100-sxm4-v12.xml", "GPU-513536b6-7d19-9063-b049-1e69664bb298"
MIG_LISTING = f"GPU 0: NVIDIA A100-SXM4-80GB (UUID: {MIG_CARD})\n" + "".join(
    f"  MIG 1g.20gb     Device  {n}: (UUID: MIG-{n}f)\n" for n in range(4)
)


@needs_shared
def test_no_sample_is_left_out():
    assert {p.name for p in SAMPLES.glob("nvidia-smi/*.xml")} == {*NVIDIA_SAMPLES, MIG_SAMPLE}
    assert {p.name for p in SAMPLES.glob("rocm-smi/*.json")} == set(ROCM_SAMPLES)


@needs_shared
@pytest.mark.parametrize("name", NVIDIA_SAMPLES)
def test_nvidia_smi_sample(machine, name):
    uuid, model, mebibytes, has_minor, reading, driver, cuda = NVIDIA_SAMPLES[name]
    machine.tool("nvidia-smi", (SAMPLES / "nvidia-smi" / name).read_text())
    nodes = ("/dev/nvidia0",) if has_minor else ()
    device = Device("cuda", uuid, 0, model, mebibytes * MIB, nodes, reading, listed_as="0")
    versions = {"nvidia": driver, "cuda": cuda} if driver else {}
    assert machine.inventory() == DeviceInventory((device,), nodes, versions)


MIG_PLACES = [f"MIG-{MIG_CARD}/{instance}/0" for instance in (3, 4, 5, 6)]


@needs_shared
def test_slices_stand_in_place_of_their_card(machine):
    machine.tool("nvidia-smi", (SAMPLES / "nvidia-smi" / MIG_SAMPLE).read_text(), MIG_LISTING)
    model, nodes = "NVIDIA A100-SXM4-80GB MIG 1g.20gb", ("/dev/nvidia1",)
    slices = tuple(
        Device("cuda", f"MIG-{n}f", n, model, 19968 * MIB, nodes, Reading(12 * MIB), MIG_PLACES[n])
        for n in range(4)
    )
    assert machine.inventory() == DeviceInventory(
        slices, nodes, {"nvidia": "535.54.03", "cuda": "12.2"}
    )
    assert machine.ids(CUDA_VISIBLE_DEVICES="MIG-2f,MIG-1") == ["MIG-2f", "MIG-1f"]
    assert machine.ids(CUDA_VISIBLE_DEVICES=f"MIG-{MIG_CARD}/6/0") == ["MIG-3f"]
    assert len(machine.ids(CUDA_VISIBLE_DEVICES="0")) == 4
    assert len(machine.ids(CUDA_VISIBLE_DEVICES="GPU-5135")) == 4
    assert machine.ids(CUDA_VISIBLE_DEVICES="1") == []


@needs_shared
def test_a_slice_without_its_uuid_goes_by_its_place_on_its_card(machine):
    machine.tool("nvidia-smi", (SAMPLES / "nvidia-smi" / MIG_SAMPLE).read_text(), "")
    assert machine.ids() == MIG_PLACES
    assert [device.key for device in machine.inventory().devices] == [
        f"cuda:{p}" for p in MIG_PLACES
    ]


def test_a_gpu_has_one_lock_however_it_is_declared(machine):
    machine.tool("nvidia-smi", smi_report(*THREE))
    for name in ("1", "GPU-aa2", "GPU-aa22"):
        assert machine.inventory([DeclaredDevice(name)]).devices[0].key == "cuda:GPU-aa22"


def test_a_gpu_that_is_declared_twice_is_one_device(machine):
    machine.tool("nvidia-smi", smi_report(*THREE))
    assert machine.ids([DeclaredDevice("1"), DeclaredDevice("GPU-aa22")]) == ["1"]


def amd_smi(machine, wrap=lambda gpus: gpus):
    """An MI300X, and a card whose figures and market name are unknown."""
    static = [
        {
            "gpu": 0,
            "asic": {"market_name": "AMD Instinct MI300X", "asic_serial": "0x00C0FFEE"},
            "bus": {"bdf": "0000:0A:00.0"},
            "driver": {"version": "6.12.12"},
        },
        {
            "gpu": 1,
            "asic": {"market_name": "AMD Radeon Graphics", "asic_serial": "N/A"},
            "board": {"product_name": "AMD Instinct MI355 OAM"},
            "bus": {"bdf": "0000:0b:00.0"},
        },
    ]
    memory = {"total_vram": {"value": 196592, "unit": "MB"}, "used_vram": {"value": 283}}
    usage = {"gfx_activity": {"value": 7, "unit": "%"}}
    metric = [{"gpu": 1, "usage": "N/A"}, {"gpu": 0, "usage": usage, "mem_usage": memory}]
    for name, gpus in (("static", static), ("metric", metric)):
        machine.write(name, f"WARNING: [render] group\n{json.dumps(wrap(gpus), indent=4)}")
    machine.script("amd-smi", f'cat "{machine.root}/$1"')


@pytest.mark.parametrize("wrap", [list, lambda gpus: {"gpu_data": gpus}], ids=["rocm6", "rocm7"])
def test_amd_smi_goes_before_rocm_smi(machine, wrap):
    amd_smi(machine, wrap)
    machine.tool("rocm-smi", rocm_report("0x1"))
    found = machine.inventory()
    assert [(one.id, one.model, one.memory, one.reading) for one in found.devices] == [
        ("GPU-0000000000c0ffee", "AMD Instinct MI300X", 196592 * MIB, Reading(283 * MIB, 7)),
        ("0000:0b:00.0", "AMD Instinct MI355 OAM", 0, Reading()),
    ]
    assert (found.versions, found.warnings) == ({"amdgpu": "6.12.12"}, ())


def test_rocm_smi_serves_when_amd_smi_fails_and_gives_the_same_locks(machine):
    amd_smi(machine)
    keys = [device.key for device in machine.inventory().devices]
    machine.script("amd-smi", "exit 2")
    machine.tool("rocm-smi", rocm_report("0xc0ffee", "N/A"))
    found = machine.inventory()
    assert [device.key for device in found.devices] == keys and not found.warnings


def test_nodes_that_no_tool_answers_for_are_a_warning_and_can_be_hidden(machine):
    machine.write(
        "/sys/class/kfd/kfd/topology/nodes/1/properties", "simd_count 4\ndrm_render_minor 128"
    )
    for node in ("/dev/kfd", "/dev/dri/renderD128", "/dev/nvidia0"):
        machine.write(node)
    found = machine.inventory()
    assert "/dev/nvidia0 exists, but neither" in found.warnings[0]
    assert "install amd-smi" in found.warnings[1]
    assert found.nodes == ("/dev/nvidia0", "/dev/dri/renderD128")


def test_a_processors_graphics_without_a_tool_do_not_make_jobs_wait_for_a_gpu(machine):
    properties = "simd_count 24\ndrm_render_minor 128\ngfx_target_version 110003"
    machine.write("/sys/class/kfd/kfd/topology/nodes/1/properties", properties)
    for node in ("/dev/kfd", "/dev/dri/renderD128"):
        machine.write(node)
    found = machine.inventory()
    assert not found.warnings and not match(["self-hosted"], Runner(), found).unavailable


@needs_shared
@pytest.mark.parametrize("name", ROCM_SAMPLES)
def test_rocm_smi_sample(machine, name):
    ids, model, memory, used, driver = ROCM_SAMPLES[name]
    machine.tool("rocm-smi", (SAMPLES / "rocm-smi" / name).read_text())
    devices = tuple(
        Device("rocm", each, n, model, memory, (), Reading(used, 0), listed_as=str(n))
        for n, each in enumerate(ids)
    )
    assert machine.inventory() == DeviceInventory(devices, (), {"amdgpu": driver})


def test_a_bare_machine_loads_no_vendors_library(tmp_path, monkeypatch):
    monkeypatch.delenv("COVERAGE_PROCESS_CONFIG", raising=False)  # coverage.py imports xml.
    code = (
        "import sys; from hotlap.devices import discovery; from hotlap.devices.probes import drivers; "
        "drivers.ROOT = sys.argv[1]; "
        "print(discovery.find_devices([], {}).warnings, {'pynvml', 'xml'} & sys.modules.keys())"
    )
    assert subprocess.check_output([sys.executable, "-c", code, tmp_path]) == b"() set()\n"


@pytest.mark.parametrize("tool", ["nvidia-smi", "amd-smi", "rocm-smi"])
@pytest.mark.parametrize(
    ("body", "warning"),
    [
        ("true", "cut off or cannot be read"),
        (r"printf '\377\000{[<'", "cut off or cannot be read"),
        ("""echo '{"card0": 1}<nvidia_smi_log><gpu></nvidia_smi_log>'""", "cannot be read"),
        ("echo 'Driver/library mismatch'; exit 18", "failed: Driver/library mismatch"),
        ("echo 'Driver not initialized' >&2", "failed: Driver not initialized"),
        ("kill -9 $$", "failed: exit status -9"),
        ("exec yes", "prints without end"),
    ],
)
def test_a_broken_tool_is_a_warning(machine, tool, body, warning):
    machine.script(tool, body)
    inventory = machine.inventory([DeclaredDevice("0")])
    assert inventory.devices == (Device("cuda", "0", 0),)
    assert len(inventory.warnings) == 1 and tool in inventory.warnings[0]
    assert warning in inventory.warnings[0]


@pytest.mark.parametrize(
    ("tool", "report"),
    [("nvidia-smi", smi_report(*THREE)), ("rocm-smi", rocm_report("0x1", "0x2", "0x3"))],
    ids=["nvidia-smi", "rocm-smi"],
)
def test_cut_off_output_is_a_warning_and_noise_around_it_is_not(machine, tool, report):
    for length in (1, len(report) // 2, len(report) - 1):
        machine.tool(tool, report[:length])
        inventory = machine.inventory()
        assert not inventory.devices and "cut off" in inventory.warnings[0]
    machine.tool(tool, f"WARNING: low-power state\n{report}\nWARNING: infoROM is corrupted\n")
    assert len(machine.ids()) == 3


def test_a_tool_that_cannot_start_is_a_warning(machine):
    machine.write("bin/rocm-smi", "#!/no/such/python\n").chmod(0o755)
    assert "cannot start" in machine.inventory().warnings[0]


@pytest.mark.parametrize("tool", ["nvidia-smi", "rocm-smi"])
@pytest.mark.parametrize("body", ["echo '{<'; sleep 900", "exec sleep 900 >&- 2>&-"])
def test_a_hanging_tool_is_a_warning(machine, monkeypatch, tool, body):
    monkeypatch.setattr(drivers, "TIMEOUT", 0.3)
    machine.script(tool, body)
    assert "did not answer" in machine.inventory().warnings[0]
    assert drivers._stuck_tools[str(machine.path / tool)].wait() == -signal.SIGKILL


def test_a_tool_that_cannot_be_killed_is_not_started_again(machine, monkeypatch):
    machine.script("nvidia-smi", "exec sleep 900")
    with monkeypatch.context() as patch:
        patch.setattr(drivers, "TIMEOUT", 0.3)
        patch.setattr(os, "killpg", lambda *_: None)
        assert "did not answer" in machine.inventory().warnings[0]
    stuck = drivers._stuck_tools[str(machine.path / "nvidia-smi")]
    try:
        (machine.path / "nvidia-smi").unlink()
        machine.tool("nvidia-smi", smi_report(*THREE))
        assert machine.ids() == []
    finally:
        stuck.kill()
        stuck.wait()
    assert machine.ids() == list(THREE)


def test_a_child_that_keeps_the_pipe_open_is_not_waited_for(machine):
    pid_file = machine.root / "pid"
    machine.script("nvidia-smi", f"sleep 900 & echo $! >{pid_file}; echo '{smi_report(*THREE)}'")
    assert machine.ids() == list(THREE)
    os.kill(int(pid_file.read_text()), signal.SIGKILL)


def element(path, text):
    for tag in reversed(path.split("/")):
        text = f"<{tag}>{text}</{tag}>"
    return text


@pytest.mark.parametrize(
    ("path", "text", "fault"),
    [
        ("ecc_errors/volatile/dram_uncorrectable", "2", "uncorrected memory errors (2)"),
        ("ecc_errors/volatile/sram_uncorrectable_parity", "1", "uncorrected memory errors (1)"),
        ("ecc_errors/volatile/double_bit/total", "3", "uncorrected memory errors (3)"),
        ("ecc_errors/volatile/dram_correctable", "9", ""),
        ("ecc_errors/aggregate/dram_uncorrectable", "9", ""),
        ("remapped_rows/remapped_row_failure", "Yes", "row remapping failed"),
        ("remapped_rows/remapped_row_pending", "Yes", "reset required"),
        ("gpu_reset_status/reset_required", "Yes", "reset required"),
        ("gpu_recovery_action", "Drain and Reset", "reset required"),
    ],
)
def test_faults(machine, path, text, fault):
    machine.tool("nvidia-smi", smi_report(f"GPU-a {element(path, text)}"))
    assert machine.inventory().devices[0].reading.fault.partition(";")[0] == fault


def test_the_mps_server_is_no_stranger_but_its_clients_are(machine):
    running = [(1, "C", "/bin/nvidia-cuda-mps-server"), (2, "M+C", "train"), (3, "C+G", "render")]
    entries = "".join(
        f"<process_info><pid>{pid}</pid><type>{kind}</type><process_name>{name}</process_name></process_info>"
        for pid, kind, name in running
    )
    machine.tool("nvidia-smi", smi_report(f"GPU-a {element('processes', entries)}"))
    assert machine.inventory().devices[0].reading.processes == ("2 train", "3 render")


@pytest.mark.parametrize(
    ("value", "indices"),
    [
        ("2,0", [2, 0]),
        (" 1, 2", [1, 2]),
        ("1,1", [1]),
        ("", []),
        ("-1", []),
        ("NoDevFiles", []),
        ("0,-1,2", [0]),
        ("0,7,2", [0]),
        ("GPU-bb33,GPU-aa2", [2, 1]),
        ("GPU-b,GPU-aa,GPU-aa11", [2]),
    ],
)
def test_cuda_visible_devices_bounds_the_inventory(machine, value, indices):
    machine.tool("nvidia-smi", smi_report(*THREE))
    inventory = machine.inventory(CUDA_VISIBLE_DEVICES=value)
    assert [(d.index, d.id) for d in inventory.devices] == [(n, THREE[n]) for n in indices]
    assert inventory.nodes == ("/dev/nvidia0", "/dev/nvidia1", "/dev/nvidia2")


@pytest.mark.parametrize(
    ("env", "indices"),
    [
        ({"ROCR_VISIBLE_DEVICES": "2,1"}, [2, 1]),
        ({"ROCR_VISIBLE_DEVICES": "GPU-0000000000000002"}, [1]),
        ({"ROCR_VISIBLE_DEVICES": "2,1", "HIP_VISIBLE_DEVICES": "0"}, [2]),
        ({"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"}, []),
        ({"CUDA_VISIBLE_DEVICES": "1"}, [1]),
        ({"CUDA_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "2"}, [2]),
        ({"ROCR_VISIBLE_DEVICES": ""}, []),
    ],
)
def test_hip_counts_within_rocr(machine, env, indices):
    machine.tool("rocm-smi", rocm_report("0x1", "0x2", "N/A"))
    assert [device.index for device in machine.inventory(**env).devices] == indices


def test_declared_devices_replace_their_own_kind_and_keep_their_readings(machine):
    machine.tool("nvidia-smi", smi_report(*THREE))
    machine.tool("rocm-smi", rocm_report("0x1"))
    declared = [DeclaredDevice("GPU-bb", model="L4"), DeclaredDevice("1"), DeclaredDevice("spare")]
    *ours, amd = machine.inventory(declared).devices
    assert ours == [
        Device(
            "cuda", "GPU-bb", 2, "L4", 16 * MIB, ("/dev/nvidia2",), Reading(2 * MIB), THREE[2], "2"
        ),
        Device("cuda", "1", 1, "T4", 16 * MIB, ("/dev/nvidia1",), Reading(MIB), THREE[1], "1"),
        Device("cuda", "spare", 2),
    ]
    assert amd.kind == "rocm"
    declared_ids = machine.ids(declared, CUDA_VISIBLE_DEVICES="0,2,GPU-aa2", HIP_VISIBLE_DEVICES="")
    assert declared_ids == ["GPU-bb", "1"]


@pytest.mark.parametrize(
    ("ids", "value", "expected"),
    [
        (["4", "5"], "0,1", []),
        (["4", "5"], "0,5", ["5"]),
        (["0", "1"], "0,9,1", ["0"]),
        (["0", "1"], "", []),
        (["left", "right"], "right", ["right"]),
        (["left", "right"], "1", ["right"]),
        (["GPU-aa", "GPU-bb"], "GPU-cc,GPU-b", ["GPU-bb"]),
    ],
)
def test_declared_devices_stay_inside_the_list(machine, ids, value, expected):
    assert machine.ids([DeclaredDevice(i) for i in ids], CUDA_VISIBLE_DEVICES=value) == expected


def test_amd_nodes_order_and_health_come_from_sysfs(machine):
    machine.tool("rocm-smi", rocm_report("N/A", "N/A", "N/A"))
    kfd, pci = "/sys/class/kfd/kfd", "/sys/bus/pci/devices"
    machine.write(f"{kfd}/topology/nodes/0/properties", "simd_count 0\n")
    for card, node in enumerate([10, 2, 1]):
        properties = f"simd_count 480\nlocation_id {card + 10 << 8}\ndrm_render_minor {128 + card}"
        machine.write(f"{kfd}/topology/nodes/{node}/properties", properties)
        machine.write(f"{kfd}/topology/nodes/{node}/gpu_id", f"5{card}\n")
        machine.write(f"{kfd}/proc/77/vram_5{card}", "4096\n" if card == 0 else "0\n")
        for name in (f"card{card + 1}", f"renderD{128 + card}"):
            machine.write(f"{pci}/0000:{card + 10:02x}:00.0/drm/{name}/dev")
            if card != 2:
                machine.write(f"/dev/dri/{name}")
    machine.write("/proc/77/comm", "python\n")
    machine.write(f"{pci}/0000:0a:00.0/ras/umc_err_count", "ue: 0\nce: 4\n")
    machine.write(f"{pci}/0000:0b:00.0/ras/umc_err_count", "ue: 2\nce: 0\n")
    machine.write(f"{pci}/0000:0b:00.0/drm/card2/card2-DP-1/enabled", "enabled\n")
    first, second = machine.inventory().devices
    assert (first.id, first.nodes) == ("0000:0b:00.0", ("/dev/dri/card2", "/dev/dri/renderD129"))
    assert first.reading == Reading(
        drives_display=True, fault="uncorrected memory errors (2); reset the GPU"
    )
    assert (second.id, second.index) == ("0000:0a:00.0", 1)
    assert second.reading == Reading(processes=("77 python",))


@pytest.mark.parametrize(
    ("pci_id", "model", "gibibytes", "node"),
    [("0x005e", "TPU v4", 32, "/dev/accel{}"), ("0x0063", "TPU v5e", 16, "/dev/vfio/{}")],
)
def test_tpu_chips(machine, pci_id, model, gibibytes, node):
    for n, device_id in enumerate([pci_id, pci_id, "0x0042"]):
        folder = f"/sys/bus/pci/devices/0000:00:0{n + 4}.0"
        machine.write(f"{folder}/device", f"{device_id}\n")
        vendor = machine.write(f"{folder}/vendor", "0x1ae0\n")
        vendor.with_name("iommu_group").symlink_to(f"../iommu_groups/{n}")
        machine.write(node.format(n))
    chips = tuple(
        Device("tpu", f"0000:00:0{n + 4}.0", n, model, gibibytes * GIB, (node.format(n),))
        for n in range(2)
    )
    assert machine.inventory().devices == chips
    assert machine.inventory(TPU_VISIBLE_CHIPS="1").devices == chips[1:]
    assert machine.inventory(TPU_VISIBLE_DEVICES="0").devices == chips[:1]


def test_apple_silicon(machine, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    machine.script("sysctl", "echo Apple M2 Max")
    (device,) = machine.inventory().devices
    assert (device.kind, device.model) == ("mps", "Apple M2 Max")
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    assert machine.ids() == []


@pytest.fixture
def nvml(machine, monkeypatch):
    """A stand-in for NVML, which needs a GPU; test_gpu_discovery.py tries the real one.

    It replaces the binding's functions, so their names and constants are the real ones.
    A handle is a table of answers, and an absent answer is NVML's "not supported".
    """
    cards = []
    machine.write("/dev/nvidiactl")

    def answer(name):
        def function(handle, *_):
            value = handle.get(name, pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED))
            if isinstance(value, Exception):
                raise value
            return value

        return function

    for name in dir(pynvml):
        if name.startswith("nvmlDeviceGet"):
            monkeypatch.setattr(pynvml, name, answer(name.removeprefix("nvmlDeviceGet")))
    for name, function in {
        "Init": lambda: None,
        "Shutdown": lambda: None,
        "SystemGetDriverVersion": lambda: "550.54",
        "SystemGetCudaDriverVersion": lambda: 12040,
        "SystemGetProcessName": {1: "python", 2: "Xorg"}.get,
        "DeviceGetCount": lambda: len(cards),
        "DeviceGetHandleByIndex": cards.__getitem__,
        "DeviceGetMigDeviceHandleByIndex": lambda card, n: answer(n)(card),
    }.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", function)
    return cards


def test_nvml_stand_in_describes_cards_slices_and_a_lost_card(machine, nvml):
    machine.tool("nvidia-smi", smi_report(*THREE))
    whole = {
        "UUID": "GPU-a",
        "Name": "H100",
        "MinorNumber": 3,
        "MemoryInfo": SimpleNamespace(total=80, used=5),
        "UtilizationRates": SimpleNamespace(gpu=7),
        "ComputeRunningProcesses": [SimpleNamespace(pid=1)],
        "GraphicsRunningProcesses": [SimpleNamespace(pid=2)],
    }
    lost = {"UUID": "GPU-b", "MemoryInfo": pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)}
    piece = {"UUID": "MIG-d", "GpuInstanceId": 5, "ComputeInstanceId": 0}
    sliced = {"UUID": "GPU-c", "MigMode": [1, 1], "MaxMigDeviceCount": 7, 2: piece}
    nvml += [whole, lost, sliced]
    inventory = machine.inventory()
    assert inventory.devices == (
        Device(
            "cuda", "GPU-a", 0, "H100", 80, ("/dev/nvidia3",), Reading(5, 7, ("1 python",), True)
        ),
        Device("cuda", "MIG-d", 1, reading=Reading(), lock_id="MIG-GPU-c/5/0"),
    )
    assert inventory.versions == {"nvidia": "550.54", "cuda": "12.4"}
    assert inventory.warnings == ("NVIDIA GPU 1 is left out: GPU is lost; check dmesg",)
    assert machine.ids(CUDA_VISIBLE_DEVICES="2") == ["MIG-d"]
    assert machine.ids(CUDA_VISIBLE_DEVICES="1,2") == ["MIG-d"]


@pytest.mark.parametrize(
    ("answers", "fault"),
    [
        ({"TotalEccErrors": 4}, "uncorrected memory errors (4)"),
        ({"RemappedRows": (0, 8, 0, 1)}, "row remapping failed"),
        ({"RemappedRows": (0, 1, 1, 0)}, "reset required"),
        ({"RemappedRows": (2, 1, 0, 0)}, ""),
        ({"FieldValues": [SimpleNamespace(nvmlReturn=0, value=SimpleNamespace(uiVal=1))]}, "reset required"),
        ({"FieldValues": [SimpleNamespace(nvmlReturn=3, value=SimpleNamespace(uiVal=1))]}, ""),
    ],
)  # fmt: skip
def test_nvml_stand_in_faults(machine, nvml, answers, fault):
    nvml.append({"UUID": "GPU-a"} | answers)
    assert machine.inventory().devices[0].reading.fault.partition(";")[0] == fault


def test_nvidia_smi_serves_when_the_nvml_stand_in_fails(machine, nvml, monkeypatch):
    def fail():
        raise pynvml.NVMLError(pynvml.NVML_ERROR_LIBRARY_NOT_FOUND)

    monkeypatch.setattr(pynvml, "nvmlInit", fail)
    assert "NVML failed" in machine.inventory().warnings[0]
    machine.tool("nvidia-smi", smi_report(*THREE))
    assert machine.ids() == list(THREE) and not machine.inventory().warnings


def test_a_hanging_nvml_stand_in_is_a_warning_and_is_asked_once(machine, nvml, monkeypatch):
    released, calls = threading.Event(), []
    monkeypatch.setattr(drivers, "TIMEOUT", 0.2)
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: calls.append(released.wait()))
    try:
        for _ in range(2):
            assert "`NVML` did not answer" in machine.inventory().warnings[0]
    finally:
        released.set()
        drivers._stuck_calls.pop("NVML").join()
    assert calls == [True]


NOTHING = {
    "CUDA_VISIBLE_DEVICES": "",
    "ROCR_VISIBLE_DEVICES": "",
    "HIP_VISIBLE_DEVICES": "",
    "TPU_VISIBLE_CHIPS": "",
    "TPU_VISIBLE_DEVICES": "",
}


def shown(kind, *ids, alone=False, nodes=("/dev/node",)):
    """The variables that differ from an empty lease's. An id's last digit is its index."""
    lease = [Device(kind, each, int(each.removesuffix(":00.0")[-1]), nodes=nodes) for each in ids]
    env = visible.variables(lease, alone=alone)
    assert NOTHING.keys() - env.keys() == ({"ROCR_VISIBLE_DEVICES"} if kind == "rocm" else set())
    return dict(env.items() - NOTHING.items())


def test_an_empty_lease_shows_nothing():
    assert visible.variables([], alone=False) == visible.variables([], alone=True) == NOTHING


def cuda_list(*ids, **more):
    return shown("cuda", *ids, **more)["CUDA_VISIBLE_DEVICES"]


def test_numbers_start_again_only_where_other_nodes_are_hidden():
    assert cuda_list("5", "2") == "5,2"
    assert cuda_list("5", "2", alone=True) == cuda_list("GPU-5", "GPU-2", alone=True) == "1,0"
    assert cuda_list("5", "2", alone=True, nodes=()) == "5,2"
    assert cuda_list("MIG-5", alone=True) == "MIG-5"


def test_whole_cards_go_by_number_and_cuda_is_told_to_count_as_the_driver_does(machine):
    machine.tool("nvidia-smi", smi_report(*THREE))
    for alone, numbers in ((False, "1,2"), (True, "0,1")):
        env = visible.variables(machine.inventory().devices[1:], alone=alone)
        assert (env["CUDA_VISIBLE_DEVICES"], env["CUDA_DEVICE_ORDER"]) == (numbers, "PCI_BUS_ID")


@pytest.mark.parametrize("first", ["lost", f"GPU-0 {element('mig_mode/current_mig', 'Enabled')}"])
def test_a_card_beside_one_that_cuda_may_not_count_goes_by_uuid_unless_it_is_alone(machine, first):
    machine.tool("nvidia-smi", smi_report(first, "GPU-b"))
    machine.write("/dev/nvidia0")
    found = machine.inventory()
    assert set(found.nodes) == {"/dev/nvidia0", "/dev/nvidia1"}
    lists = (visible.variables(found.devices, alone=alone) for alone in (False, True))
    assert [env["CUDA_VISIBLE_DEVICES"] for env in lists] == ["GPU-b", "0"]


@pytest.mark.parametrize(("alone", "numbers"), [(False, "1,2"), (True, "0,1")])
def test_a_rocm_lease_is_in_hips_list_and_not_in_rocrs(machine, alone, numbers):
    machine.tool("rocm-smi", rocm_report("0x1", "N/A", "0x3"))
    for card in range(3):
        machine.write(f"/sys/bus/pci/devices/0000:{card + 10:02x}:00.0/drm/renderD{128 + card}/dev")
    env = visible.variables(machine.inventory().devices[1:], alone=alone)
    assert env["HIP_VISIBLE_DEVICES"] == env["CUDA_VISIBLE_DEVICES"] == numbers
    assert "ROCR_VISIBLE_DEVICES" not in env


def test_a_part_of_a_tpu_host_gets_its_bounds():
    assert shown("tpu", "2", "3") == {
        "TPU_VISIBLE_CHIPS": "2,3",
        "TPU_VISIBLE_DEVICES": "2,3",
        "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,2,1",
        "TPU_CHIPS_PER_HOST_BOUNDS": "1,2,1",
        "TPU_PROCESS_BOUNDS": "1,1,1",
        "TPU_HOST_BOUNDS": "1,1,1",
    }


def test_other_vendors_variables_come_only_with_their_devices():
    habana = {"HABANA_VISIBLE_DEVICES": "4", "HABANA_VISIBLE_MODULES": "4"}
    assert shown("hpu", "4", alone=True) == habana
    assert shown("xpu", "4") == {"ZE_AFFINITY_MASK": "4"}
    assert shown("npu", "4", alone=True) == {"ASCEND_RT_VISIBLE_DEVICES": "0"}
    assert shown("mps", "0") == {}


@pytest.mark.parametrize("kind", ["cuda", "rocm", "tpu", "hpu", "xpu", "npu"])
def test_discovery_inside_a_lease_finds_that_lease(machine, kind):
    declared = [DeclaredDevice(str(n), kind) for n in range(4)]
    lease = machine.inventory(declared).devices[1::2]
    env = visible.variables(lease, alone=False)
    assert machine.ids(declared, **env) == ["1", "3"]
    assert {name for name in env if "BOUNDS" not in name} <= set(visible.LISTS)
