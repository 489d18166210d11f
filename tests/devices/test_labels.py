"""The expected values are model-labelled. A space separates the labels of one job."""

import pytest

from hotlap.devices.labels import DeviceRequest, is_model, read_labels

WISHES = {
    # Forms that ML projects' workflows use.
    "self-hosted nvidia cu124 v100": DeviceRequest("cuda", 1, "v100"),
    "self-hosted nvidia a6000": DeviceRequest("cuda", 1, "a6000"),
    "self-hosted amd mi200": DeviceRequest("rocm", 1, "mi200"),
    "self-hosted intel gaudi2": DeviceRequest("hpu", 1, "gaudi2"),
    "self-hosted intel xpu": DeviceRequest("xpu"),
    "self-hosted gpu-ci gpu-l40s l40s-1gpu aws": DeviceRequest("cuda", 1, "l40s"),
    "self-hosted gpu-ci gpu-l40s l40s-4gpu aws": DeviceRequest("cuda", 4, "l40s"),
    "self-hosted 1ES.Pool=onnxruntime-genai-Ubuntu2004-T4": DeviceRequest("cuda", 1, "t4"),
    "self-hosted 1ES.Pool=onnxruntime-genai-Win2022-GPU-A10": DeviceRequest("cuda", 1, "a10"),
    "BD_BJ-V100": DeviceRequest("cuda", 1, "v100"),
    "aws-g4dn-2xlarge": DeviceRequest("cuda", 1, "t4"),
    "aws-g6-4xlarge-plus": DeviceRequest("cuda", 1, "l4"),
    "aws-g6-12xlarge-plus": DeviceRequest("cuda", 4, "l4"),
    "aws-g6e-xlarge-plus": DeviceRequest("cuda", 1, "l40s"),
    "windows.g4dn.xlarge": DeviceRequest("cuda", 1, "t4"),
    "linux.g4dn.12xlarge.nvidia.gpu": DeviceRequest("cuda", 4, "t4"),
    "linux.g5.4xlarge.nvidia.gpu": DeviceRequest("cuda", 1, "a10g"),
    "linux.g5.12xlarge.nvidia.gpu": DeviceRequest("cuda", 4, "a10g"),
    "linux.g6.4xlarge.experimental.nvidia.gpu": DeviceRequest("cuda", 1, "l4"),
    "linux.8xlarge.nvidia.gpu": DeviceRequest("cuda"),
    "linux.aws.a100": DeviceRequest("cuda", 1, "a100"),
    "linux.dgx.b200": DeviceRequest("cuda", 1, "b200"),
    "linux.idc.xpu": DeviceRequest("xpu"),
    "linux.rocm.gpu.ecosystem.mi350.1": DeviceRequest("rocm", 1, "mi350"),
    "amd-do-linux.jax.gpu.gfx950.4": DeviceRequest("rocm", 4, "gfx950"),
    "linux-x86-a3-8g-h100-8gpu": DeviceRequest("cuda", 8, "h100"),
    "linux-x86-a4-224-b200-1gpu": DeviceRequest("cuda", 1, "b200"),
    "linux-x86-g2-48-l4-4gpu": DeviceRequest("cuda", 4, "l4"),
    "linux-x86-ct4p-240-4tpu": DeviceRequest("tpu", 4, "v4"),
    "linux-x86-ct5lp-224-8tpu": DeviceRequest("tpu", 8, "v5e"),
    "linux-x86-ct6e-180-8tpu": DeviceRequest("tpu", 8, "v6e"),
    "linux-x86-tpu7x-224-4tpu": DeviceRequest("tpu", 4, "7x"),
    "mt-l-x86aavx2-29-113-l4": DeviceRequest("cuda", 1, "l4"),
    "mt-l-x86iamx-88-900-h100-4": DeviceRequest("cuda", 4, "h100"),
    "itac-bm-emr-gaudi3-dell-2gaudi": DeviceRequest("hpu", 2, "gaudi3"),
    # Kinds.
    "self-hosted gpu": DeviceRequest("gpu"),
    "self-hosted amd64 gpu": DeviceRequest("gpu"),
    "intel-xeon-gpu": DeviceRequest("gpu"),
    "self-hosted amd gpu": DeviceRequest("rocm"),
    "self-hosted amd gpu nvidia": DeviceRequest("cuda"),
    "gpu cu124": DeviceRequest("cuda"),
    "self-hosted cuda": DeviceRequest("cuda"),
    "nvidia mps": DeviceRequest("cuda"),
    "macos mps": DeviceRequest("mps"),
    "macOS gpu": DeviceRequest("mps"),
    "ascend910b": DeviceRequest("npu", 1, "910b"),
    "tpu-v4-8": DeviceRequest("tpu", 1, "v4"),
    "RTX-4090": DeviceRequest("cuda", 1, "rtx4090"),
    "nvidia 3090": DeviceRequest("cuda", 1, "3090"),
    # Counts.
    "multi-gpu": DeviceRequest("gpu", 2),
    "linux-multigpu": DeviceRequest("gpu", 2),
    "4-gpu-runner": DeviceRequest("gpu", 4),
    "gpu=3": DeviceRequest("gpu", 3),
    "8xH100": DeviceRequest("cuda", 8, "h100"),
    "a100x2": DeviceRequest("cuda", 2, "a100"),
    "2xmi300x": DeviceRequest("rocm", 2, "mi300x"),
    "linux.rocm.gpu.4": DeviceRequest("rocm", 4),
    "linux-amd64-gpu-l4-latest-2": DeviceRequest("cuda", 2, "l4"),
    "g5-12xlarge-1gpu": DeviceRequest("cuda", 1, "a10g"),
    "g5-12xlarge multi-gpu": DeviceRequest("cuda", 4, "a10g"),
    # Numbers that are not counts.
    "gpu-t4-4-core": DeviceRequest("cuda", 1, "t4"),
    "a100-80gb": DeviceRequest("cuda", 1, "a100"),
    "a100-40": DeviceRequest("cuda", 1, "a100"),
    "cuda-12.8-gpu": DeviceRequest("cuda"),
    "cuda12.4-gpu": DeviceRequest("cuda"),
    "ubuntu-22.04-gpu": DeviceRequest("gpu"),
    "linux-x86-64-gpu": DeviceRequest("gpu"),
    "ubuntu22-gpu-x64": DeviceRequest("gpu"),
    "a100-x86_64": DeviceRequest("cuda", 1, "a100"),
    "gpu-02": DeviceRequest("gpu"),
    "gpu 8": DeviceRequest("gpu"),
    # Cloud machines.
    "runs-on=123/family=g4dn.12xlarge/image=ubuntu22-gpu-x64": DeviceRequest("cuda", 4, "t4"),
    "runs-on=123/family=g4dn": DeviceRequest("cuda", 1, "t4"),
    "p4d.24xlarge": DeviceRequest("cuda", 8, "a100"),
    "p6-b200.48xlarge": DeviceRequest("cuda", 8, "b200"),
    "linux.g4dn.metal": DeviceRequest("cuda", 8, "t4"),
    "inf2.24xlarge": DeviceRequest("neuron", 6, "inferentia2"),
    "a2-highgpu-2g": DeviceRequest("cuda", 2, "a100"),
    "g2-standard-48": DeviceRequest("cuda", 4, "l4"),
    "ct5lp-hightpu-4t": DeviceRequest("tpu", 4, "v5e"),
    "Standard_NC64as_T4_v3": DeviceRequest("cuda", 4, "t4"),
    "Standard_NC6s_v3": DeviceRequest("cuda", 1, "v100"),
}

NO_WISH = [
    *("", "self-hosted linux amd64", "ubuntu-latest", "ubuntu-22.04", "windows-2022"),
    *("macos-14", "macos-13-xlarge", "macos-15-intel", "macos-m1-stable", "self-hosted amd"),
    *("linux.2xlarge", "linux.arm64.m7g.4xlarge", "t4g.large", "aws-t4g-2xlarge", "c5.metal"),
    *("aws-general-8-plus", "aws-highmemory-32-plus", "Auto-Parallel", "Distribute"),
    *("amd-do-linux.jax.cpu", "mt-l-arm64g4-16-62", "mt-l-arm64g2-6-32", "mt-l-x86iamx-8-16"),
    *("linux-x86-n4-16", "linux-arm64-c4a-16", "linux-arm64-t2a-48", "Standard_A4_v2", "p3"),
    "self-hosted 1ES.Pool=onnxruntime-genai-Ubuntu2204-AMD-CPU",
    "self-hosted 1ES.Pool=onnxruntime-genai-win11-arm64-cpu2",
    "1ES.Pool=builds-CPU JobId=linux-cuda-gpu-a10-4090-1",
    "runs-on=4090/runner=2cpu-linux-x64/image=ubuntu22-gpu-x64",
    *("no-gpu", "non-gpu", "nogpu", "without_gpu", "no-nvidia-gpu", "gpu=0", "gpu=false", "0gpu"),
    *("cuda-builder", "rocm cpu", "nvidia no-gpu", "cu124", "webgpu", "build-4090", "k8s-pvc"),
]


@pytest.mark.parametrize(("labels", "wish"), WISHES.items())
def test_labels_that_ask_for_accelerators(labels: str, wish: DeviceRequest) -> None:
    assert read_labels(labels.split()) == wish


@pytest.mark.parametrize("labels", NO_WISH)
def test_labels_that_ask_for_none(labels: str) -> None:
    assert read_labels(labels.split()) is None


@pytest.mark.parametrize(
    ("wanted", "device_model", "expected"),
    [
        ("", "Tesla T4", True),
        ("v100", "Tesla V100-SXM2-32GB", True),
        ("Tesla V100", "NVIDIA V100S-PCIE-32GB", True),
        ("A10", "NVIDIA A10G", True),
        ("A100 80 GB", "NVIDIA A100-SXM4-80GB", True),
        ("a6000", "NVIDIA RTX A6000", True),
        ("rtx 4090", "NVIDIA GeForce RTX 4090", True),
        ("rtx3080ti", "NVIDIA GeForce RTX 3080 Ti", True),
        ("rx7900xtx", "Radeon RX 7900 XTX", True),
        ("mi200", "AMD Instinct MI250X", True),
        ("gfx942", "AMD Instinct MI300X", True),
        ("gfx90a", "AMD Instinct MI250X/MI250", True),
        ("gfx908", "Arcturus GL-XL [Instinct MI100]", True),
        ("gaudi2", "HL-225", True),
        ("v5e", "TPU v5 lite", True),
        ("nvidia", "NVIDIA L4", True),
        ("A10", "NVIDIA A100-SXM4-40GB", False),
        ("A100 80GB", "NVIDIA A100-SXM4-40GB", False),
        ("L4", "NVIDIA L40S", False),
        ("T4", "NVIDIA T400", False),
        ("h200", "NVIDIA GH200 480GB", False),
        ("rtx 3080 ti", "NVIDIA GeForce RTX 3080", False),
        ("mi250", "AMD Instinct MI210", False),
        ("gfx950", "AMD Instinct MI300X", False),
        ("amd", "NVIDIA L4", False),
        ("v100", "", False),
    ],
)
def test_is_model(wanted: str, device_model: str, expected: bool) -> None:
    assert is_model(wanted, device_model) is expected
