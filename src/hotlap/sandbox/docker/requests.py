"""Changes a job's requests to Docker's API as the `docker` wrapper changes its command lines."""

import csv
import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any
from urllib.parse import parse_qsl, urlencode

from msgspec import Struct

from hotlap.sandbox.inside.arguments import Arguments, Option
from hotlap.sandbox.inside.docker.devices import ContainerLease, narrow_devices
from hotlap.sandbox.inside.docker.options import LABEL, Note, mount_source
from hotlap.sandbox.inside.paths import resolve

_CREATE = re.compile(r"(?:/v[\d.]+)?/(containers|networks|volumes)/create(\?.*)?")
_LIST_CONTAINERS = re.compile(r"((?:/v[\d.]+)?/containers/json)\?(.*)")
_COMPOSE_PROJECT = "com.docker.compose.project"

_Fields = dict[str, Any]


class JobRequests(Struct, frozen=True):
    job: str
    real_paths: dict[str, str]
    lease: ContainerLease
    note: Note

    def target(self, target: str) -> str:
        """Compose would adopt another job's containers, since their projects have one name."""
        listing = _LIST_CONTAINERS.fullmatch(target)
        if not listing or _COMPOSE_PROJECT not in target:
            return target
        query = dict(parse_qsl(listing[2]))
        try:
            filters = json.loads(query["filters"])
            labels = [*filters["label"], f"{LABEL}={self.job}"]
        except (ValueError, KeyError, TypeError):
            return target
        filters["label"] = (
            labels if isinstance(filters["label"], list) else dict.fromkeys(labels, True)
        )
        return f"{listing[1]}?{urlencode(query | {'filters': json.dumps(filters)})}"

    def body_change(self, method: str, target: str) -> Callable[[bytes], bytes] | None:
        found = _CREATE.fullmatch(target) if method == "POST" else None
        return partial(self._create, found[1]) if found else None

    def _create(self, kind: str, body: bytes) -> bytes:
        try:
            fields = json.loads(body)
            labels = _field(fields, "Labels", {})
            if labels.get(LABEL) == self.job:  # The wrapper has seen to it.
                return body
            labels[LABEL] = self.job
            if kind == "containers":
                self._place_mounts(_field(fields, "HostConfig", {}))
                self._narrow_devices(fields, fields["HostConfig"])
            elif kind == "volumes":
                self._place_volume(_field(fields, "DriverOpts", {}))
        except (ValueError, TypeError, AttributeError):  # The daemon says what is wrong with it.
            return body
        return json.dumps(fields).encode()

    def _place_mounts(self, host: _Fields) -> None:
        binds = _field(host, "Binds", [])
        for index, bind in enumerate(binds):
            source, colon, rest = bind.partition(":")
            if colon:
                is_read_only = bool(re.search(r"[:,]ro\b", rest))
                binds[index] = f"{self._on_host(source, is_read_only)}:{rest}"
        for mount in _field(host, "Mounts", []):
            if _field(mount, "Type", "") == "bind":
                is_read_only = _field(mount, "ReadOnly", False)
                mount["Source"] = self._on_host(_field(mount, "Source", ""), is_read_only)

    def _place_volume(self, options: _Fields) -> None:
        flags = options.get("o", "").split(",")
        if "bind" in flags and "device" in options:
            options["device"] = self._on_host(options["device"], "ro" in flags)

    def _on_host(self, source: str, is_read_only: bool) -> str:
        if not source.startswith("/"):
            return source
        whole = resolve(source, self.real_paths)
        return mount_source(source, whole, is_read_only, self.real_paths, self.note)

    def _narrow_devices(self, fields: _Fields, host: _Fields) -> None:
        """By way of the options that ask for the same, so that one set of rules decides."""
        arguments = Arguments([])
        arguments.options = asked = _as_options(fields, host)
        narrow_devices(arguments, self.lease, self.note)
        if arguments.options is asked:
            return
        devices = arguments.values("--device")
        fields["Env"] = arguments.values("--env")
        host["Runtime"] = "".join(arguments.values("--runtime"))
        host["Devices"] = [_device(one) for one in devices if one.startswith("/")]
        host["DeviceRequests"] = [_gpu_request(one) for one in arguments.values("--gpus")]
        if named := [one for one in devices if not one.startswith("/")]:
            host["DeviceRequests"].append({"Driver": "cdi", "DeviceIDs": named})


def _field(fields: _Fields, name: str, default: Any) -> Any:
    """The daemon reads names in any case, and clients rely on that. This leaves the usual one."""
    given = [fields.pop(key) for key in list(fields) if key.lower() == name.lower()]
    fields[name] = next(filter(None, reversed(given)), default)
    return fields[name]


def _as_options(fields: _Fields, host: _Fields) -> list[Option]:
    options: list[Option] = [("--env", one) for one in _field(fields, "Env", [])]
    options += [("--runtime", runtime)] if (runtime := _field(host, "Runtime", "")) else []
    options += [("--privileged", None)] if _field(host, "Privileged", False) else []
    options += [("--device-cgroup-rule", one) for one in _field(host, "DeviceCgroupRules", [])]
    for device in _field(host, "Devices", []):
        parts = ("PathOnHost", "PathInContainer", "CgroupPermissions")
        options.append(("--device", ":".join(_field(device, part, "") for part in parts)))
    for request in _field(host, "DeviceRequests", []):
        ids, count = _field(request, "DeviceIDs", []), _field(request, "Count", -1)
        if _field(request, "Driver", "") == "cdi":
            options += [("--device", one) for one in ids]
            continue
        which = f"device={','.join(ids)}" if ids else f"count={count if count > 0 else 'all'}"
        wanted = dict.fromkeys(one for some in _field(request, "Capabilities", []) for one in some)
        options.append(("--gpus", f'"{which}","capabilities={",".join(wanted) or "gpu"}"'))
    return options


def _device(text: str) -> _Fields:
    path, inside, permissions = [*text.split(":"), "", ""][:3]
    return {
        "PathOnHost": path,
        "PathInContainer": inside or path,
        "CgroupPermissions": permissions or "rwm",
    }


def _gpu_request(text: str) -> _Fields:
    given = dict(field.partition("=")[::2] for field in next(csv.reader([text])))
    capabilities = given.get("capabilities", "gpu").split(",")
    return {"DeviceIDs": given["device"].split(","), "Capabilities": [capabilities]}
