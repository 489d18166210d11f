import pytest

from hotlap.engine.spec import RunsOn
from hotlap.planning.platforms import why_unavailable


@pytest.mark.parametrize(
    ("label", "machines"),
    [
        ("ubuntu-latest", {"Linux X64", "Linux ARM64"}),
        ("ubuntu-22.04-arm", {"Linux ARM64"}),
        ("linux-x86-a3-8g-h100-8gpu", {"Linux X64"}),
        ("linux.m4.large", {"Linux X64", "Linux ARM64"}),
        ("macos-m1-stable", {"macOS ARM64"}),
        ("macos-15-intel", set()),
        ("1ES.Pool=onnxruntime-genai-Win2022-GPU-A10", set()),
        ("1ES.Pool=onnxruntime-genai-Ubuntu2004-ARM-CPU", {"Linux ARM64"}),
        ("v100", {"Linux X64", "Linux ARM64", "macOS ARM64"}),
    ],
)
def test_labels_tell_the_system_and_architecture(label, machines):
    every = {"Linux X64", "Linux ARM64", "macOS ARM64"}
    assert {m for m in every if not why_unavailable(RunsOn((label,)), {}, *m.split())} == machines
