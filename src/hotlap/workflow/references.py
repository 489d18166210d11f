"""Reads the value of `uses`."""

import re

from hotlap.common.errors import invalid
from hotlap.workflow.model import Reference
from hotlap.workflow.nodes import Scalar

_REMOTE = re.compile(r"([^/@]+/[^/@]+)((?:/[^@]*)?)@([^@]+)")


def read_reference(node: Scalar) -> Reference:
    text = node.text
    slashed = text.replace("\\", "/")
    if text.startswith("docker://"):
        return Reference(node.at, text, "docker", text.removeprefix("docker://"))
    if slashed.startswith("./"):
        return Reference(node.at, text, "local", slashed[2:].strip("/"))
    if slashed.startswith("$/") and "@" not in text:
        return Reference(node.at, text, "self", slashed[2:].strip("/"))
    if not slashed.startswith("$/") and (match := _REMOTE.fullmatch(slashed)):
        return Reference(node.at, text, "remote", match[2].strip("/"), match[1], match[3])
    forms = "owner/repo[/path]@ref, ./path, $/path or docker://image"
    raise invalid(node.at, f'cannot use "{text}"; write {forms}')
