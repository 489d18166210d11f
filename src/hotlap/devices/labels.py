"""Tells from a job's labels which accelerators it asks for.

In doubt it asks for none, or for fewer: a wrong guess makes the job unavailable.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from msgspec import Struct

from hotlap.devices import catalogue

_ANY_MODEL = "|".join(catalogue.MODELS.values())
_UNIT = r"(?:[gtxhn]pu|dcu|mlu|gaudi|card)s?"
_DEVICE = rf"{_UNIT}|{_ANY_MODEL}"
_ANYTHING_DENIABLE = rf"{_DEVICE}|cuda|nvidia|rocm|mps"
# Keys of KEY=VALUE that describe the machine. Others, such as JobId, hold free text.
_MACHINE_KEY = r".*(?:pool|family|runner|instance|machine|type|sku|accelerator)"
# Most jobs have only these, and are spared the compiling of all the other patterns.
_STANDARD = r"(ubuntu|macos|windows)-(latest|[\d.]+)(-arm)?|self-hosted|linux|macos|x64|arm64"
_MAKERS = {"nvidia", "tesla", "geforce", "amd", "instinct", "radeon", "intel", "google", "tpu"}


class DeviceRequest(Struct, frozen=True):
    kind: str  # "gpu" for a GPU of no named maker
    count: int = 1
    model: str = ""


def read_labels(names: Sequence[str]) -> DeviceRequest | None:
    """What a job's labels and the name of its group ask for, if any accelerator."""
    if all(re.fullmatch(_STANDARD, name.lower()) for name in names):
        return None
    # Words are joined by "-" and labels by " ", so that no pattern spans two labels.
    text = " ".join(_plain(part) for name in names for part in _about_the_machine(name))
    machine = _cloud_machine(text)
    kind = machine.kind if machine else _kind(text)
    if not kind:
        return None
    count = _stated_count(text) or (machine.count if machine else _implied_count(text, kind))
    return DeviceRequest(kind, count, machine.model if machine else _model(text, kind))


def is_model(wanted: str, device_model: str) -> bool:
    """Whether `wanted`, a model or a family, covers the device that its driver names so."""
    wanted_words, device_words = _model_words(wanted), _model_words(device_model)
    telling = [word for word in wanted_words if word not in _MAKERS] or wanted_words
    return all(
        any(re.fullmatch(catalogue.MEMBERS.get(word, word), known) for known in device_words)
        for word in telling
        if word not in device_words
    )


def _model_words(model: str) -> list[str]:
    text = "-".join(re.findall(r"[a-z0-9]+", model.lower()))
    text = re.sub(r"\b(gaudi|hl|mi|rx)-(?=\d)", r"\1", text)
    text = re.sub(r"(?<=\d)-gb\b", "gb", text)
    text = re.sub(r"\bv5-?lite(?:pod)?\b", "v5e", text)
    text = re.sub(r"\b([rg]tx(?:pro)?|tpu|ascend)(?=[av]?\d)", r"\1-", text)
    text = re.sub(r"(?<=\d{4})(?=(?:ti|xtx?)\b)", "-", text.replace("rtxpro", "rtx-pro"))
    return re.findall(r"[a-z0-9]+", text)


def _about_the_machine(name: str) -> Iterator[str]:
    name = name.lower()
    if "=" not in name:
        yield name
        return
    for key, value in re.findall(r"([\w.-]+)=([^/,]*)", name):
        if re.fullmatch(_UNIT, key):
            yield f"{value}{key}" if value.isdecimal() else f"{key}-{value}"
        elif re.fullmatch(_MACHINE_KEY, key):
            yield value


def _plain(label: str) -> str:
    """The label's words, without versions and without what it denies."""
    # A version's last part would pass for a count, as in cuda-12.8-gpu.
    label = re.sub(r"(?<![a-z0-9])(cuda|rocm|py|python|v)?\d+(?:\.\d+)+(?![a-z0-9])", r"\1-", label)
    label = "-".join(re.findall(r"[a-z0-9]+", label))
    denied = rf"(?:(?:no[nt]?|without)-?|0)(?:{_ANYTHING_DENIABLE})(?:-{_UNIT})?"
    switched_off = rf"(?:{_ANYTHING_DENIABLE})-(?:less|free|false|no|none|off|disabled)"
    label = re.sub(rf"\b(?:{denied}|{switched_off})\b", "cpu", label)
    label = re.sub(r"\b([rg]tx|rx)-(a?\d{4})", r"\1\2", label)
    label = re.sub(r"\b(tpu(?=v\d)|ascend(?=\d))", r"\1-", label)
    label = re.sub(r"\b(multi|single|dual)(?=[gtx]pu)", r"\1-", label)
    # 4gpu, 4xa100 and a100x4 all become "4x-" and the device; gpu-x64 must not.
    label = re.sub(rf"\b([1-9]\d?)x?({_DEVICE})\b", r"\1x-\2", label)
    return re.sub(rf"\b({_DEVICE})-?x([1-8]|16)\b", r"\2x-\1", label)


def _cloud_machine(text: str) -> DeviceRequest | None:
    for series, size in _cloud_sizes(text):
        if series:
            return DeviceRequest(series.kind, series.counts.get(size, 1), series.model)
    return None


def _cloud_sizes(text: str) -> Iterator[tuple[catalogue.InstanceSeries | None, str]]:
    for name, size in re.findall(r"\b((?:p6-)?\w+)-(\d*xlarge|metal)\b", text):
        yield catalogue.AWS_SERIES.get(name), size
    # A short name such as g5 or p3 means too many other things to count without a size.
    for name in re.findall(r"\b(?:[gp]\d[a-z]{2}|inf\d|trn\d)\b", text):
        yield catalogue.AWS_SERIES.get(name), ""
    for name, size in re.findall(r"\b([ag]\dx?-(?:[a-z]+gpu|standard))-(\d+g?)\b", text):
        yield catalogue.GOOGLE_SERIES.get(name), size
    for name, size in re.findall(r"\b(ct\d[a-z]+|tpu\dx)\b(?:-[a-z]+-(\dt)\b)?", text):
        yield catalogue.GOOGLE_SERIES.get(name), size
    for family, cores, rest in re.findall(r"\b(n[cdv])(\d+)([a-z]+(?:-\w+)??-v\d)\b", text):
        yield catalogue.AZURE_SERIES.get(f"{family}#{rest}"), cores


def _kind(text: str) -> str | None:
    if kind := _kind_named(catalogue.MODELS, text) or _kind_named(catalogue.DEVICE_WORDS, text):
        return kind
    if _find(r"gpus?", text):
        return _kind_named(catalogue.TOOLKIT_WORDS, text) or _kind_of_gpu(text)
    if _find(r"cpu|cpuonly|build|builder|compile", text):
        return None
    return _kind_named(catalogue.TOOLKIT_WORDS, text) or ("mps" if _find("mps", text) else None)


def _kind_of_gpu(text: str) -> str:
    if _find(r"cu\d{2,3}|nv|tesla|sm\d{2,3}", text):
        return "cuda"
    if _find(r"mac(?:os)?\d*|osx|apple|mps", text):
        return "mps"
    # They make processors too, so the name counts only beside "gpu" or as a label of its own.
    for maker, kind in (("amd", "rocm"), ("intel", "xpu")):
        if maker in text.split() or _find(rf"{maker}-gpus?|gpus?-{maker}", text):
            return kind
    return "gpu"


def _model(text: str, kind: str) -> str:
    patterns = (table.get(kind) for table in (catalogue.MODELS, catalogue.AMBIGUOUS_MODELS))
    return next(filter(None, (_find(pattern, text) for pattern in patterns if pattern)), "")


def _stated_count(text: str) -> int | None:
    counts = re.findall(rf"\b([1-9]\d?)x-(?:nvidia-|amd-)?(?:{_DEVICE})\b", text)
    return max(map(int, counts), default=None)


def _implied_count(text: str, kind: str) -> int:
    """A number that stands apart may be cores, memory or a serial, so few are believed."""
    counts = re.findall(rf"\b([248])-{_UNIT}\b", text)
    if kind != "tpu":  # There, as in v4-8, it often counts cores.
        counts += re.findall(rf"\b(?:{_DEVICE})(?:-\d+gb?|-latest)?-([248])(?!\S)", text)
    if counts:
        return max(map(int, counts))
    return 2 if _find(rf"(?:multi|dual)-(?:{_DEVICE})", text) else 1


def _kind_named(patterns: Mapping[str, str], text: str) -> str | None:
    return next((kind for kind, pattern in patterns.items() if _find(pattern, text)), None)


def _find(words: str, text: str) -> str:
    found = re.search(rf"\b(?:{words})\b", text)
    return found[0] if found else ""
