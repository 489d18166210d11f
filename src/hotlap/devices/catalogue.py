"""The names of accelerators, and of the cloud machines that have them."""

from typing import NamedTuple

# Patterns for one word each, by kind of device.
MODELS = {
    "cuda": (
        r"k80|m60|p40|p100|v100s?|t4|a10g?|a[34]0|a[18]00|a(?:2000|4000|4500|5000|5500|6000)"
        r"|l4|l20|l40s?|h20|h[128]00|gh200|g?b[23]00|gb10|[rg]tx(?:pro)?a?\d{4}(?:ti)?"
    ),
    "rocm": r"mi(?:[56]0|[1-4]\d[058][ax]?)|gfx(?:9\d[\dac]|1\d{3})|rx\d{4}(?:xtx?)?|w7[89]00",
    "hpu": r"gaudi[23]",
    "npu": r"910[abc]|310p",
}
# These are also cloud machines, processors or plain numbers, so they need a sign of their kind.
AMBIGUOUS_MODELS = {
    "cuda": r"a16|[2-5]0[6-9]0(?:ti)?",
    "tpu": r"v[2-4]|v5[ep]|v6e|v?7x",
    "xpu": r"pvc|bmg",
}
# Words that name a kind of device and nothing else.
DEVICE_WORDS = {
    "cuda": r"nvgpu|geforce|quadro|rtx|dgx|jetson",
    "rocm": r"amdgpu|radeon|instinct",
    "tpu": r"tpus?",
    "hpu": r"hpus?|gaudi|habana",
    "xpu": r"xpus?",
    "npu": r"npus?|ascend",
    "neuron": r"trainium\d?|inferentia\d?",
    "dcu": r"dcus?",
    "mlu": r"mlus?",
}
# Words that also name machines which only compile for the kind.
TOOLKIT_WORDS = {"cuda": r"nvidia|cuda\d*", "rocm": r"rocm\d*", "neuron": r"neuronx?"}

# The names, other than its own, that a model or a family of them goes by.
MEMBERS = {
    "a10": r"a10g",
    "t4": r"t4g",
    "v100": r"v100s",
    "volta": r"v100s?",
    "hopper": r"h20|h[128]00|gh200",
    "mi200": r"mi210|mi250x?|gfx90a",
    "mi250": r"mi250x",
    "mi300": r"mi300[ax]|mi308x|mi325x|gfx942",
    "mi308": r"mi308x",
    "mi325": r"mi325x",
    "mi350": r"mi35[05]x|gfx950",
    "mi355": r"mi355x",
    "gfx906": r"mi[56]0",
    "gfx908": r"mi100",
    "gfx90a": r"mi2[015]0x?",
    "gfx942": r"mi3(?:00|08|25)[ax]?",
    "gfx950": r"mi35[05]x?",
    "gfx1100": r"rx7900\w*|w7[89]00",
    "gfx1201": r"rx9070\w*|r9700",
    "gaudi": r"gaudi\d|hl\d{3}\w?",
    "gaudi2": r"hl225\w?",
    "gaudi3": r"hl3\d\d\w?",
    "910b": r"910b\d",
}


class InstanceSeries(NamedTuple):
    kind: str
    model: str
    counts: dict[str, int]  # by size; any other size has one device


_G5_COUNTS = {"12xlarge": 4, "24xlarge": 4, "48xlarge": 8}
AWS_SERIES = {
    "g3": InstanceSeries("cuda", "m60", {"8xlarge": 2, "16xlarge": 4}),
    "g3s": InstanceSeries("cuda", "m60", {}),
    "g4ad": InstanceSeries("rocm", "v520", {"8xlarge": 2, "16xlarge": 4}),
    "g4dn": InstanceSeries("cuda", "t4", {"12xlarge": 4, "metal": 8}),
    "g5": InstanceSeries("cuda", "a10g", _G5_COUNTS),
    "g5g": InstanceSeries("cuda", "t4g", {"16xlarge": 2, "metal": 2}),
    "g6": InstanceSeries("cuda", "l4", _G5_COUNTS),
    "g6e": InstanceSeries("cuda", "l40s", _G5_COUNTS),
    "gr6": InstanceSeries("cuda", "l4", {}),
    "p2": InstanceSeries("cuda", "k80", {"8xlarge": 8, "16xlarge": 16}),
    "p3": InstanceSeries("cuda", "v100", {"8xlarge": 4, "16xlarge": 8}),
    "p3dn": InstanceSeries("cuda", "v100", {"24xlarge": 8}),
    "p4d": InstanceSeries("cuda", "a100", {"24xlarge": 8}),
    "p4de": InstanceSeries("cuda", "a100", {"24xlarge": 8}),
    "p5": InstanceSeries("cuda", "h100", {"48xlarge": 8}),
    "p5e": InstanceSeries("cuda", "h200", {"48xlarge": 8}),
    "p5en": InstanceSeries("cuda", "h200", {"48xlarge": 8}),
    "p6-b200": InstanceSeries("cuda", "b200", {"48xlarge": 8}),
    "dl1": InstanceSeries("hpu", "gaudi", {"24xlarge": 8}),
    "inf1": InstanceSeries("neuron", "inferentia", {"6xlarge": 4, "24xlarge": 16}),
    "inf2": InstanceSeries("neuron", "inferentia2", {"24xlarge": 6, "48xlarge": 12}),
    "trn1": InstanceSeries("neuron", "trainium", {"32xlarge": 16}),
    "trn1n": InstanceSeries("neuron", "trainium", {"32xlarge": 16}),
    "trn2": InstanceSeries("neuron", "trainium2", {"48xlarge": 16}),
}

_GPUS_IN_SIZE = {f"{count}g": count for count in (2, 4, 8, 16)}
_TPUS_IN_SIZE = {"4t": 4, "8t": 8}
GOOGLE_SERIES = {
    "a2-highgpu": InstanceSeries("cuda", "a100", _GPUS_IN_SIZE),
    "a2-megagpu": InstanceSeries("cuda", "a100", _GPUS_IN_SIZE),
    "a2-ultragpu": InstanceSeries("cuda", "a100", _GPUS_IN_SIZE),
    "a3-edgegpu": InstanceSeries("cuda", "h100", _GPUS_IN_SIZE),
    "a3-highgpu": InstanceSeries("cuda", "h100", _GPUS_IN_SIZE),
    "a3-megagpu": InstanceSeries("cuda", "h100", _GPUS_IN_SIZE),
    "a3-ultragpu": InstanceSeries("cuda", "h200", _GPUS_IN_SIZE),
    "a4-highgpu": InstanceSeries("cuda", "b200", _GPUS_IN_SIZE),
    "a4x-highgpu": InstanceSeries("cuda", "gb200", _GPUS_IN_SIZE),
    "g2-standard": InstanceSeries("cuda", "l4", {"24": 2, "48": 4, "96": 8}),
    "ct4p": InstanceSeries("tpu", "v4", _TPUS_IN_SIZE),
    "ct5lp": InstanceSeries("tpu", "v5e", _TPUS_IN_SIZE),
    "ct5p": InstanceSeries("tpu", "v5p", _TPUS_IN_SIZE),
    "ct6e": InstanceSeries("tpu", "v6e", _TPUS_IN_SIZE),
    "tpu7x": InstanceSeries("tpu", "7x", _TPUS_IN_SIZE),
}

# Azure puts the number of cores, here "#", in the middle of the name.
AZURE_SERIES = {
    "nc#s-v3": InstanceSeries("cuda", "v100", {"12": 2, "24": 4}),
    "nc#as-t4-v3": InstanceSeries("cuda", "t4", {"64": 4}),
    "nc#ads-a100-v4": InstanceSeries("cuda", "a100", {"48": 2, "96": 4}),
    "nc#ads-h100-v5": InstanceSeries("cuda", "h100", {}),
    "nc#adis-h100-v5": InstanceSeries("cuda", "h100", {"80": 2}),
    "nd#rs-v2": InstanceSeries("cuda", "v100", {"40": 8}),
    "nd#asr-v4": InstanceSeries("cuda", "a100", {"96": 8}),
    "nd#amsr-a100-v4": InstanceSeries("cuda", "a100", {"96": 8}),
    "nd#isr-h100-v5": InstanceSeries("cuda", "h100", {"96": 8}),
    "nd#isr-h200-v5": InstanceSeries("cuda", "h200", {"96": 8}),
    "nd#isr-mi300x-v5": InstanceSeries("rocm", "mi300x", {"96": 8}),
    "nv#ads-a10-v5": InstanceSeries("cuda", "a10", {"72": 2}),
}
