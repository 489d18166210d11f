"""All that a release offers is still there. Additions are welcome."""

import socket

import pytest

from tests.release.facts import assert_kept
from tests.release.installation import PRESENT, PROBES, Installation
from tests.server.serving import Server

pytestmark = pytest.mark.xdist_group("release-interface")


@pytest.fixture
def both(release, tmp_path_factory):
    """A project with the release, and one with the present code."""
    with (
        Installation(tmp_path_factory.mktemp("released"), release) as released,
        Installation(tmp_path_factory.mktemp("present"), PRESENT) as present,
    ):
        yield released, present


def test_commands_keep_their_arguments_and_flags(both):
    assert_kept(*(project.probe("commands") for project in both))


def test_the_python_api_keeps_its_signatures_and_classes(both):
    assert_kept(*(project.probe("api") for project in both))


def inlined(value, schemas):
    """A schema's name is no part of the API, and nor is prose."""
    if isinstance(value, list):
        return [inlined(item, schemas) for item in value]
    if not isinstance(value, dict):
        return value
    if "$ref" in value:
        return inlined(schemas[value["$ref"].rpartition("/")[2]], schemas)
    prose = ("title", "summary", "description", "operationId")
    return {
        key: inlined(item, schemas)
        for key, item in value.items()
        if not (key in prose and isinstance(item, str))
    }


def routes(project):
    """Those of a fleet's server, which starts without an answer from Temporal."""
    project.command = [project.python, "-P", PROBES / "every_route.py"]
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        settings = f'[temporal]\naddress = "127.0.0.1:{silent.getsockname()[1]}"'
        server = Server(project, settings).start()
        document = server.get("openapi.json")
        server.stop()
    paths = inlined(document["paths"], document["components"]["schemas"])
    for operation in (one for methods in paths.values() for one in methods.values()):
        operation.pop("tags", None)
        listed = operation.get("parameters", [])
        operation["parameters"] = {f"{one['in']} {one['name']}": one for one in listed}
        operation["needs"] = " ".join(sorted(one["name"] for one in listed if one["required"]))
    return paths


def test_routes_keep_their_methods_parameters_and_shapes(both):
    released, present = map(routes, both)
    assert {"/grid", "/webhooks/{forge}", "/api/v1/fleet/join", "/api/v1/remote/runs"} < {*released}
    assert_kept(released, present)
