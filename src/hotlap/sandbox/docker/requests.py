"""Changes a job's requests to Docker's API as the `docker` wrapper changes its command lines."""

import csv
import json
import re
from collections.abc import Callable
from urllib.parse import parse_qsl

from msgspec import Struct

from hotlap.sandbox.docker import references
from hotlap.sandbox.docker.container_limit import ContainerLimit
from hotlap.sandbox.docker.names import JobNames
from hotlap.sandbox.docker.references import Fields, field
from hotlap.sandbox.docker.tags import JobTags
from hotlap.sandbox.inside.arguments import Arguments, Option
from hotlap.sandbox.inside.docker.devices import ContainerLease, narrow_devices
from hotlap.sandbox.inside.docker.options import LABEL, Note, mount_source
from hotlap.sandbox.inside.paths import resolve

_TARGET = re.compile(r"(/v[\d.]+(?=/)|)([^?]*)\??(.*)")
_WITH_NAMES_IN_BODY = re.compile(
    r"POST /((containers|networks|volumes)/create|networks/[^/]+/(dis)?connect)"
)
_WITH_NAMES_IN_ANSWER = re.compile(
    r"GET /(containers/([^/]+/)?json|(networks|volumes)(/[^/]*)?)|POST /volumes/create"
)
_MALFORMED = (ValueError, TypeError, AttributeError)  # The daemon says what is wrong with those.


class Request(Struct, frozen=True):
    method: str
    version: str  # of the API, with its slash
    path: str
    query: str

    @classmethod
    def read(cls, method: str, target: str) -> "Request":
        return cls(method, *_TARGET.findall(target)[0])

    @property
    def has_names_in_body(self) -> bool:
        return bool(_WITH_NAMES_IN_BODY.fullmatch(f"{self.method} {self.path}"))

    @property
    def has_names_in_answer(self) -> bool:
        return bool(_WITH_NAMES_IN_ANSWER.fullmatch(f"{self.method} {self.path}"))


class JobRequests(Struct, frozen=True):
    """Its methods wait for the daemon, which knows the job's names."""

    names: JobNames
    real_paths: dict[str, str]
    lease: ContainerLease
    limits: list[ContainerLimit]
    note: Note
    tags: JobTags
    mounted_read_only: Callable[[str], None] = lambda _: None  # is told the host's path

    def target(self, request: Request) -> str:
        path = references.rename_in_path(self.names, request.path)
        path = self.tags.path(self.names, request.method, path, request.query)
        try:
            query = references.rename_in_query(self.names, request.path, request.query)
        except _MALFORMED:
            query = request.query
        return request.version + path + (f"?{query}" if query else "")

    def body(self, request: Request, body: bytes) -> bytes:
        try:
            fields = json.loads(body)
            if request.path == "/containers/create":
                self._container(dict(parse_qsl(request.query)).get("name", ""), fields)
            elif request.path == "/volumes/create":
                self._volume(fields)
            elif request.path == "/networks/create":
                self._claim(fields)
                fields["Name"] = self.names.unique(field(fields, "Name", ""))
            else:
                references.rename_in_connection(self.names, request.path, fields)
        except _MALFORMED:
            return body
        return json.dumps(fields).encode()

    def _claim(self, fields: Fields) -> bool:
        """Labels it as the job's. False if the wrapper has, and so has seen to its options."""
        labels = field(fields, "Labels", {})
        is_new: bool = labels.get(LABEL) != self.names.job
        labels[LABEL] = self.names.job
        return is_new

    def _container(self, name: str, fields: Fields) -> None:
        self.tags.choose_image(self.names, fields)
        host = field(fields, "HostConfig", {})
        if self._claim(fields):
            self._place_mounts(host)
            self._narrow_devices(fields, host)
        for limit in self.limits:
            if not any(field(host, own, 0) for own in limit.fields.values()):
                host |= {limit.fields[option]: value for option, value in limit.values.items()}
        references.rename_in_container(self.names, name, fields, self.note)

    def _volume(self, fields: Fields) -> None:
        self._claim(fields)
        self._place_volume(field(fields, "DriverOpts", {}))
        fields["Name"] = references.volume_name(self.names, field(fields, "Name", ""), self.note)

    def _place_mounts(self, host: Fields) -> None:
        binds = field(host, "Binds", [])
        for index, bind in enumerate(binds):
            source, colon, rest = bind.partition(":")
            if colon:
                is_read_only = bool(re.search(r"[:,]ro\b", rest))
                binds[index] = f"{self._on_host(source, is_read_only)}:{rest}"
        for mount in field(host, "Mounts", []):
            if field(mount, "Type", "") == "bind":
                is_read_only = field(mount, "ReadOnly", False)
                mount["Source"] = self._on_host(field(mount, "Source", ""), is_read_only)

    def _place_volume(self, options: Fields) -> None:
        flags = options.get("o", "").split(",")
        if "bind" in flags and "device" in options:
            options["device"] = self._on_host(options["device"], "ro" in flags)

    def _on_host(self, source: str, is_read_only: bool) -> str:
        if not source.startswith("/"):
            return source
        whole = resolve(source, self.real_paths)
        on_host = mount_source(source, whole, is_read_only, self.real_paths, self.note)
        if is_read_only:
            self.mounted_read_only(on_host)
        return on_host

    def _narrow_devices(self, fields: Fields, host: Fields) -> None:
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


def _as_options(fields: Fields, host: Fields) -> list[Option]:
    options: list[Option] = [("--env", one) for one in field(fields, "Env", [])]
    options += [("--runtime", runtime)] if (runtime := field(host, "Runtime", "")) else []
    options += [("--privileged", None)] if field(host, "Privileged", False) else []
    options += [("--device-cgroup-rule", one) for one in field(host, "DeviceCgroupRules", [])]
    for device in field(host, "Devices", []):
        parts = ("PathOnHost", "PathInContainer", "CgroupPermissions")
        options.append(("--device", ":".join(field(device, part, "") for part in parts)))
    for request in field(host, "DeviceRequests", []):
        ids, count = field(request, "DeviceIDs", []), field(request, "Count", -1)
        if field(request, "Driver", "") == "cdi":
            options += [("--device", one) for one in ids]
            continue
        which = f"device={','.join(ids)}" if ids else f"count={count if count > 0 else 'all'}"
        wanted = dict.fromkeys(one for some in field(request, "Capabilities", []) for one in some)
        options.append(("--gpus", f'"{which}","capabilities={",".join(wanted) or "gpu"}"'))
    return options


def _device(text: str) -> Fields:
    path, inside, permissions = [*text.split(":"), "", ""][:3]
    return {
        "PathOnHost": path,
        "PathInContainer": inside or path,
        "CgroupPermissions": permissions or "rwm",
    }


def _gpu_request(text: str) -> Fields:
    given = dict(part.partition("=")[::2] for part in next(csv.reader([text])))
    capabilities = given.get("capabilities", "gpu").split(",")
    return {"DeviceIDs": given["device"].split(","), "Capabilities": [capabilities]}
