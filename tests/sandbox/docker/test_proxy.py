"""Clients that use the job's Docker socket directly: Compose, and programs with an SDK."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from hotlap.devices.model import Device, DeviceInventory
from hotlap.sandbox.devices import JobDevices
from hotlap.sandbox.docker.requests import JobRequests
from tests.docker import uses_docker
from tests.project import USERS, needs

pytestmark = uses_docker

COMPOSE = """
    services:
      reader:
        image: busybox
        command: sh -c 'cat /short/file /long/file /volume/file > /short/seen; touch /kept/x'
        volumes:
          - ./data:/short
          - {type: bind, source: ./linked, target: /long, read_only: true}
          - bound:/volume
          - kept:/kept
    volumes:
      kept:
      bound: {driver_opts: {type: none, o: bind, device: "${PWD}/data"}}
"""
CLIENT = """
    import http.client, json, os, socket

    connection = http.client.HTTPConnection("docker")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect(os.environ["DOCKER_HOST"].removeprefix("unix://"))

    def post(path, body=None):
        connection.request("POST", path, body, {"Content-Type": "application/json"})
        answer = connection.getresponse()
        return answer.status, json.loads(answer.read() or "{}")

    print(post("/containers/create", b"{")[0] >= 400)
    host = {"binds": [f"{os.getcwd()}:/w"], "DeviceRequests": [{"Count": -1, "Capabilities": [["gpu"]]}]}
    fields = {"Image": "busybox", "Cmd": ["touch", "/w/made"], "hostConfig": host}
    name = post("/v1.41/containers/create", iter([json.dumps(fields).encode()]))[1]["Id"]
    print(post(f"/containers/{name}/start")[0], post(f"/containers/{name}/wait")[1]["StatusCode"])
    print(os.path.exists("made"))
"""


@pytest.fixture
def compose(project):
    """Where a plain user can reach it."""
    program = Path(shutil.which("docker-compose")).resolve()
    project.env["PLAIN_USER_REACHES"] = str(program.parent)
    project.env["PATH"] += f":{program.parent}"


@needs("docker-compose")
@pytest.mark.parametrize("user", USERS)
def test_composes_relative_mounts_work_and_its_objects_are_removed(project, docker, compose, user):
    project.use_sandbox(user)
    project.write("compose.yml", COMPOSE)
    project.write("data/file", "mounted\n")
    theirs = ["project=widgets", "service=reader", "oneoff=False", "config-hash=0"]
    labels = [f"--label=com.docker.compose.{one}" for one in theirs]
    bystander = docker("create", *labels, "busybox")
    outcome = project.run_steps("""
        - uses: actions/checkout@v4
        - run: |
            ln -s "$PWD/data" linked
            docker-compose up --exit-code-from reader; cat data/seen >> "$TRACE"
            docker ps -a --format '{{.Names}}' >> "$TRACE"
    """)
    assert outcome.trace == [*["mounted"] * 3, "widgets-reader-1"]
    assert docker.leftovers() == [bystander[:12]] and "not shared" not in outcome.out
    docker("rm", bystander)


def test_a_program_gets_translated_mounts_and_no_device_beyond_the_lease(project, docker):
    project.use_sandbox()
    client = project.write("client.py", CLIENT)
    outcome = project.run_steps(
        f'- uses: actions/checkout@v4\n- run: {sys.executable} {client.name} >> "$TRACE"', "--cpu"
    )
    assert outcome.trace == ["True", "204 0", "True"]
    assert "--cpu dropped `--gpus" in outcome.out


def test_streams_and_large_bodies_pass_whole(project, docker):
    project.use_sandbox()
    outcome = project.run_steps("""
        - run: |
            head -c 9000000 /dev/urandom > file; sha256sum < file >> "$TRACE"
            docker run -i --rm busybox cat < file | sha256sum >> "$TRACE"
            docker run -d --init --name c busybox sleep 900; docker cp file c:/file
            docker exec -i c sh -c 'cat > /dev/null; sha256sum < /file' < file >> "$TRACE"
    """)
    assert len(outcome.trace) == 3 and len(set(outcome.trace)) == 1


def created(host, lease, env=()):
    """This Docker has no GPU, so what it would be asked for is checked as text."""
    machine = [Device("cuda", f"GPU-{n}", n, nodes=(f"/dev/nvidia{n}",)) for n in range(4)]
    inventory = DeviceInventory(tuple(machine), tuple(one.nodes[0] for one in machine))
    devices = JobDevices([machine[n] for n in lease], inventory, Path("/job"))
    requests = JobRequests(
        "id", {"/home/runner/work": "/slot/work"}, devices.for_containers(), print
    )
    change = requests.body_change("POST", "/v1.50/containers/create?name=x")
    return json.loads(change(json.dumps({"HostConfig": host, "Env": env}).encode()))


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"Count": -1}, ["GPU-2", "GPU-3"]),
        ({"Count": 1}, ["GPU-2"]),
        ({"DeviceIDs": ["1"]}, ["GPU-3"]),
    ],
)
def test_a_request_for_gpus_is_narrowed_to_the_lease(asked, expected):
    request = {"Driver": "nvidia", "Capabilities": [["gpu", "utility"]], **asked}
    fields = created({"DeviceRequests": [request]}, [2, 3], ["A=1"])
    assert fields["HostConfig"]["DeviceRequests"] == [
        {"DeviceIDs": expected, "Capabilities": [["gpu", "utility"]]}
    ]
    assert fields["Env"] == ["A=1", f"NVIDIA_VISIBLE_DEVICES={','.join(expected)}"]


def test_a_job_without_a_lease_gives_a_container_no_gpu_in_any_way():
    devices = [{"PathOnHost": "/dev/nvidia0"}, {"PathOnHost": "/dev/fuse"}]
    named = {"Driver": "cdi", "DeviceIDs": ["nvidia.com/gpu=all"]}
    asked = {"Runtime": "nvidia", "Devices": devices, "DeviceRequests": [named]}
    fields = created(asked, [], ["NVIDIA_VISIBLE_DEVICES=all"])
    host = fields["HostConfig"]
    assert (host["Runtime"], host["DeviceRequests"]) == ("", [])
    assert [one["PathOnHost"] for one in host["Devices"]] == ["/dev/fuse"]
    assert fields["Env"] == ["NVIDIA_VISIBLE_DEVICES=void"]


def test_three_levels_above_the_workspace_is_never_the_users_home():
    binds = ["/home/runner/work/r/r/../../..:/a", "/home/runner/data:/b:ro", "named:/c"]
    assert created({"Binds": binds}, [])["HostConfig"]["Binds"] == ["/slot:/a", *binds[1:]]
