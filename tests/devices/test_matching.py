import pytest

from hotlap.config import Runner
from hotlap.devices.matching import match
from hotlap.devices.model import Device, DeviceInventory
from tests.project import job

GIB = 1 << 30
MIXED = [
    Device("cuda", "t", 0, "Tesla T4", 16 * GIB),
    Device("cuda", "v", 1, "Tesla V100-SXM2-32GB", 32 * GIB),
    Device("cuda", "w", 2, "Tesla V100-SXM2-32GB", 32 * GIB),
    Device("rocm", "m", 0, "AMD Instinct MI210", 64 * GIB),
]


@pytest.mark.parametrize(
    ("labels", "runner", "count", "choices", "noted"),
    [
        (["ubuntu-latest"], None, 0, "", False),
        (["self-hosted", "nvidia", "cu124", "v100"], None, 1, "vw", False),
        (["aws-g4dn-2xlarge"], None, 1, "t", False),
        (["l40s-2gpu"], None, 2, "tvw", True),
        (["v100-3gpu"], None, 3, "tvw", True),
        (["amd", "mi200"], None, 1, "m", False),
        (["box"], Runner(), 1, "tvw", False),
        (["box-2gpu"], Runner(model="V100"), 2, "vw", False),
        (["box-2gpu"], Runner(devices=0), 0, "", False),
        (["box"], Runner(device_memory=40 * GIB), 1, "m", False),
    ],
)
def test_a_job_is_matched_to_devices(labels, runner, count, choices, noted):
    found = match(labels, runner, DeviceInventory(tuple(MIXED)))
    assert not found.unavailable
    assert (found.need.count, bool(found.note)) == (count, noted)
    assert "".join(key[-1] for key in found.need.choices) == choices


@pytest.mark.parametrize(
    ("labels", "runner", "reason"),
    [
        (["linux.g5.12xlarge.nvidia.gpu"], None, "it needs 4 cuda devices, and this machine has 3"),
        (["tpu"], None, "it needs 1 tpu device,"),
        (["gpu"], Runner(model="A100"), "it needs 1 GPU (A100),"),
        (["box"], Runner(cpus=100_000), "it needs 100000 cores"),
        (["box"], Runner(memory=1 << 50), "of memory, and this machine has"),
    ],
)
def test_what_is_not_here_is_named(labels, runner, reason):
    assert reason in match(labels, runner, DeviceInventory(tuple(MIXED))).unavailable


def test_a_job_without_its_device_is_unavailable_unless_cpu_is_given(project):
    steps = '- run: echo "[$CUDA_VISIBLE_DEVICES]" >> "$TRACE"'
    project.workflow(job(steps).replace("self-hosted", "l40s-4gpu"))
    outcome = project.run(status=2)
    assert "unavailable: it needs 4 cuda devices" in outcome.out and not outcome.trace
    outcome = project.run("--cpu")
    assert outcome.trace == ["[]"] and "--cpu took the place of 4 cuda devices" in outcome.out


def test_plan_shows_the_match(project):
    project.declare_devices(4)
    project.workflow(job("- run: echo").replace("self-hosted", "l40s-2gpu"))
    shown = project.hotlap("plan").out
    assert "gets 2 of 4 cuda devices (Tesla V100)" in shown and "Tesla V100 serves" in shown
    assert "missing" not in shown


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[[devices]]\nid = "a"\n[[devices]]\nmodel = "x"', "3:1: this device has no id"),
        ('[[devices]]\nid = "a"\n[[devices]]\nid = "a"', '3:1: the device "a" is declared twice'),
        ('[[devices]]\nid = "a,b"', '2:1: "id" must be one word'),
        ("[[runners]]\ndevices = -1", '2:1: "devices" must be a whole number'),
        ('[[runners]]\ndevice-memory = "much"', '2:1: "device-memory" must be a size'),
    ],
)
def test_mistakes_in_the_settings_are_shown_where_they_are(project, text, message):
    project.write("hotlap.toml", text)
    outcome = project.hotlap("devices")
    assert outcome.status == 2 and f"hotlap.toml:{message}" in outcome.err


SLICES = [Device("cuda", f"MIG-{n}", n, "NVIDIA H100 MIG 1g.10gb") for n in range(4)]
CARDS = [Device("cuda", f"GPU-{n}", n, "NVIDIA H100") for n in range(4, 8)]


def test_slices_serve_single_devices_after_whole_cards_and_several_only_if_asked():
    def choices(label, runner=None):
        found = match([label], runner, DeviceInventory((*SLICES, *CARDS)))
        return [key.removeprefix("cuda:") for key in found.need.choices]

    assert choices("h100-4") == [one.id for one in CARDS]
    assert choices("h100") == [one.id for one in (*CARDS, *SLICES)]
    assert choices("h100-4", Runner(model="MIG 1g.10gb")) == [one.id for one in SLICES]
    only_slices = match(["h100-4"], None, DeviceInventory(tuple(SLICES)))
    assert "NCCL cannot join MIG slices" in only_slices.unavailable
