"""Finds the names of containers, networks and volumes in a request to Docker's API."""

import json
import re
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

from hotlap.sandbox.docker.names import JobNames
from hotlap.sandbox.inside.docker.options import LABEL, Note, has_aliases

Fields = dict[str, Any]

_ON_OBJECT = re.compile(r"/(containers|networks|volumes)/(?!(?:json|create|prune)$)([^/]+)(.*)")
_PRUNING = re.compile(r"/(containers|networks|volumes)/prune")
_NAMING = re.compile(r"/containers/(create|[^/]+/rename)")
_FILTERED_KINDS = {
    **dict.fromkeys(["before", "since", "container"], "containers"),
    "network": "networks",
    "volume": "volumes",
}


def field(fields: Fields, name: str, default: Any) -> Any:
    """The daemon reads names in any case, and clients rely on that. This leaves the usual one."""
    given = [fields.pop(key) for key in list(fields) if key.lower() == name.lower()]
    fields[name] = next(filter(None, reversed(given)), default)
    return fields[name]


def rename_in_path(names: JobNames, path: str) -> str:
    if not (found := _ON_OBJECT.fullmatch(path)):
        return path
    kind, name, rest = found.groups()
    return f"/{kind}/{quote(names.known(kind, unquote(name)))}{rest}"


def rename_in_query(names: JobNames, path: str, query: str) -> str:
    pairs = parse_qsl(query, keep_blank_values=True)
    if _PRUNING.fullmatch(path) and "filters" not in dict(pairs):
        pairs.append(("filters", "{}"))
    changed = [(key, _in_parameter(names, path, key, value)) for key, value in pairs]
    return query if changed == pairs else urlencode(changed)


def _in_parameter(names: JobNames, path: str, key: str, value: str) -> str:
    if key == "name" and _NAMING.fullmatch(path):
        return names.unique(value)
    if key == "container":
        return names.known("containers", value)
    if key == "networkmode":
        return _network_mode(names, value)
    if key == "filters" and re.match(r"/(containers|networks|volumes|events)\b", path):
        return _in_filters(names, value, only_own=bool(_PRUNING.fullmatch(path)))
    return value


def _in_filters(names: JobNames, text: str, *, only_own: bool) -> str:
    """Each key has a list of values, or an object with them as its keys."""

    def renamed(key: str, value: str) -> str:
        if key == "name":  # a regular expression
            return re.sub(r"(?<!\\)\$", f"({names.suffix})?$", value)
        return names.known(_FILTERED_KINDS[key], value) if key in _FILTERED_KINDS else value

    filters = json.loads(text or "{}") or {}
    if only_own:
        filters["label"] = [*filters.get("label", ()), f"{LABEL}={names.job}"]
    return json.dumps({key: {renamed(key, one): True for one in filters[key]} for key in filters})


def rename_in_container(names: JobNames, name: str, fields: Fields, note: Note) -> None:
    host = field(fields, "HostConfig", {})
    network = field(host, "NetworkMode", "")
    endpoints = field(field(fields, "NetworkingConfig", {}), "EndpointsConfig", {})
    if name and network and has_aliases(network):
        endpoints.setdefault(network, {})
    for joined in list(endpoints):
        endpoint = endpoints.pop(joined) or {}
        _rename_in_endpoint(names, joined, name, endpoint)
        endpoints[_network_mode(names, joined)] = endpoint
    host["NetworkMode"] = _network_mode(names, network)
    for key in ("PidMode", "IpcMode"):
        host[key] = _after_container_colon(names, field(host, key, ""))
    host["VolumesFrom"] = [_before_colon(names, one) for one in field(host, "VolumesFrom", [])]
    _rename_links(names, host)
    _claim_mounted_volumes(names, host, note)


def rename_in_connection(names: JobNames, path: str, fields: Fields) -> None:
    _, _, network, action = path.split("/")
    container = field(fields, "Container", "")
    fields["Container"] = names.known("containers", container)
    if action == "connect":
        alias = container if fields["Container"] != container else ""
        _rename_in_endpoint(names, network, alias, field(fields, "EndpointConfig", {}))


def volume_name(names: JobNames, name: str, note: Note) -> str:
    """A volume of the user's is used as it is, so that jobs can keep data in it."""
    known = names.known("volumes", name)
    if not name or (labels := names.labels("volumes", known)) is None:
        return names.unique(name)
    if LABEL not in labels:
        note(f"the volume {name} was here before the job, and keeps what the job writes to it")
    return known


def _claim_mounted_volumes(names: JobNames, host: Fields, note: Note) -> None:
    """Docker would make them without the label by which they are removed."""
    label = {LABEL: names.job}
    binds = field(host, "Binds", [])
    for index, (source, colon, rest) in enumerate(bind.partition(":") for bind in binds):
        if colon and not source.startswith("/"):
            name = volume_name(names, source, note)
            volume = {"Name": name, "Driver": field(host, "VolumeDriver", ""), "Labels": label}
            names.ask("POST", "/volumes/create", json.dumps(volume).encode())
            binds[index] = f"{name}:{rest}"
    for mount in field(host, "Mounts", []):
        if field(mount, "Type", "") == "volume":
            mount["Source"] = volume_name(names, field(mount, "Source", ""), note)
            field(field(mount, "VolumeOptions", {}), "Labels", {}).update(label)


def _rename_in_endpoint(names: JobNames, network: str, container: str, endpoint: Fields) -> None:
    """Others on the network look the container up by its plain name."""
    aliases = field(endpoint, "Aliases", [])
    plain = container.lstrip("/").removesuffix(names.suffix)
    if plain and plain not in aliases and has_aliases(network):
        aliases.append(plain)
    _rename_links(names, endpoint)


def _rename_links(names: JobNames, fields: Fields) -> None:
    links = (one if ":" in one else f"{one}:{one}" for one in field(fields, "Links", []))
    fields["Links"] = [_before_colon(names, link) for link in links]


def _network_mode(names: JobNames, text: str) -> str:
    return (
        names.known("networks", text) if has_aliases(text) else _after_container_colon(names, text)
    )


def _after_container_colon(names: JobNames, text: str) -> str:
    name = text.removeprefix("container:")
    return text if name == text else f"container:{names.known('containers', name)}"


def _before_colon(names: JobNames, text: str) -> str:
    name, colon, rest = text.partition(":")
    return names.known("containers", name) + colon + rest
