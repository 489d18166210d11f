"""Clients that use the job's Docker socket directly: Compose, and programs with an SDK."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from hotlap.devices.model import Device, DeviceInventory
from hotlap.sandbox.devices import JobDevices
from hotlap.sandbox.docker.names import JobNames
from hotlap.sandbox.docker.requests import JobRequests, Request
from hotlap.sandbox.docker.tags import JobTags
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
SERVER = """
    services:
      web:
        image: busybox
        container_name: fixed
        command: sh -c 'echo $N >> /data/n; httpd -f -h /data'
        volumes: [data:/data]
        networks: [default, outer]
    volumes: {data: {}}
    networks: {outer: {external: true}}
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
    host = {"binds": [f"{os.getcwd()}:/w", "by-bind:/v"], "Mounts": [{"Type": "volume", "Source": "by-mount", "Target": "/m"}], "DeviceRequests": [{"Count": -1, "Capabilities": [["gpu"]]}]}
    fields = {"Image": "busybox", "Cmd": ["touch", "/w/made"], "hostConfig": host}
    name = post("/v1.41/containers/create", iter([json.dumps(fields).encode()]))[1]["Id"]
    print(post(f"/containers/{name}/start")[0], post(f"/containers/{name}/wait")[1]["StatusCode"])
    print(os.path.exists("made"), post("/containers/prune")[1]["ContainersDeleted"] == [name])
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


@needs("docker-compose")
def test_two_jobs_and_the_user_each_have_their_own_project_of_one_name(project, docker, compose):
    project.use_sandbox("plain")
    project.write("compose.yml", SERVER)
    theirs = "--label=com.docker.compose.project=widgets"
    docker(
        "network", "create", theirs, "--label=com.docker.compose.network=default", "widgets_default"
    )
    docker("volume", "create", theirs, "widgets_data")
    docker("run", "--rm", "-v", "widgets_data:/data", "busybox", "sh", "-c", "echo user > /data/n")
    steps = """
        - uses: actions/checkout@v4
        - run: |
            export N=${{ matrix.n }}
            docker network create outer
            docker-compose up -d; first=$(docker-compose ps -q); docker-compose up -d
            [ "$(docker-compose ps -q)" = "$first" ]
            until docker exec fixed wget -qO- localhost/n; do sleep 0.1; done
            touch "$TRACE.$N"; until [ -e "$TRACE.1" -a -e "$TRACE.2" ]; do sleep 0.05; done
            echo $(docker-compose run --rm web wget -qO- http://fixed/n) \\
              $(docker run --rm --network widgets_default busybox wget -qO- web/n) \\
              $(docker run --rm --network outer -v widgets_data:/d busybox sh -c 'cat /d/n; wget -qO- web/n') >> "$TRACE"
            [ $N = 1 ] || { docker-compose down -t0 -v; [ -z "$(docker ps -aq; docker volume ls -q)" ]; }
    """
    outcome = project.run_steps(steps, strategy="{matrix: {n: [1, 2]}}")
    assert sorted(outcome.trace) == ["1 1 1 1", "2 2 2 2"]
    assert docker("run", "--rm", "-v", "widgets_data:/data", "busybox", "cat", "/data/n") == "user"
    docker("network", "rm", "widgets_default")
    docker("volume", "rm", "widgets_data")


MEETING = """meet() { touch "$TRACE.$1.$N"; until [ -e "$TRACE.$1.1" -a -e "$TRACE.$1.2" ]; do sleep 0.05; done; }"""
DOCKERFILE = "FROM busybox AS first\nCOPY n /n\nFROM first\nCMD cat /n\n"
BUILDERS = {
    "classic": "docker build -t app .",
    "quiet": "docker build -q -t docker.io/library/app:latest .",
    "BuildKit": "DOCKER_BUILDKIT=1 /usr/bin/docker build -t app .",
    "buildx": "docker-buildx build -t app .",
    "tag": "docker build -t of-$N . && docker tag of-$N app",
    "commit": """docker cp n $(docker create --name c busybox cat /n):/n && docker commit c app""",
    "load": """docker build -t app . && docker save app > saved && docker rmi app && docker load < saved""",
}


@needs("docker-buildx")
@pytest.mark.parametrize("make", BUILDERS.values(), ids=BUILDERS)
def test_two_jobs_that_set_one_tag_each_use_their_own_image(project, docker, make):
    project.use_sandbox()
    project.write("Dockerfile", DOCKERFILE)
    steps = f"""
        - uses: actions/checkout@v4
        - run: |
            N=${{{{ matrix.n }}}}; echo $N > n; {MEETING}
            in_turn() {{ flock "$TRACE.lock" bash -ec "N=$N; $1"; }}
            in_turn '{make}'; meet built
            docker tag app copy-$N
            seen="$(docker run --name kept app) $(docker run --rm copy-$N)"
            seen+=" $(docker inspect -f '{{{{.Config.Image}}}}' kept) $(docker ps -af name=kept --format '{{{{.Image}}}}')"
            in_turn 'echo FROM app | docker build -t derived-$N -'
            echo "$N: $seen $(docker run --rm derived-$N)" >> "$TRACE"
    """
    outcome = project.run_steps(steps, strategy="{matrix: {n: [1, 2]}}")
    made = "app copy-1 copy-2 derived-1 derived-2 of-1 of-2"
    docker("rmi", *made.split(), check=False)
    assert sorted(outcome.trace) == ["1: 1 1 app app 1", "2: 2 2 app app 2"]


@needs("docker-compose")
@pytest.mark.parametrize("buildkit", [0, 1])
def test_compose_builds_for_each_job_and_runs_what_it_built(project, docker, compose, buildkit):
    project.use_sandbox()
    project.env["DOCKER_BUILDKIT"] = str(buildkit)
    project.write("Dockerfile", DOCKERFILE)
    project.write("other/Dockerfile", "FROM busybox\nCMD echo other\n")
    project.write("compose.yml", "services: {app: {build: .}, other: {build: other}}")
    steps = f"""
        - uses: actions/checkout@v4
        - run: |
            N=${{{{ matrix.n }}}}; echo $N > n; {MEETING}
            flock "$TRACE.lock" docker-compose up --no-start; meet built
            echo $N: $(docker-compose run --rm app) $(docker-compose run --rm other) >> "$TRACE"
    """
    outcome = project.run_steps(steps, strategy="{matrix: {n: [1, 2]}}")
    docker("rmi", "widgets-app", "widgets-other")
    assert sorted(outcome.trace) == ["1: 1 other", "2: 2 other"]


def test_each_container_gets_the_runners_limits_unless_it_has_its_own(project, docker):
    project.use_sandbox()
    runner = 'labels = ["self-hosted"]\nmemory = "256MiB"\ncpus = 1\nenforce = true'
    project.write("hotlap.toml", f"[[runners]]\n{runner}")
    steps = """
        - run: |
            docker inspect -f '{{.HostConfig.Memory}} {{.HostConfig.CpuQuota}}' ${{ job.services.s.id }} \\
              $(docker create busybox) $(docker create -m 16m --cpus 0.5 busybox) >> "$TRACE"
        - run: docker run --rm busybox dd if=/dev/zero of=/dev/null bs=300M count=1
    """
    service = "{s: {image: busybox, command: sleep 900}}"
    outcome = project.run_steps(steps, services=service, status=1)
    assert outcome.trace == [f"{256 << 20} 100000", f"{256 << 20} 100000", f"{16 << 20} 0"]
    assert "out of memory" in outcome.out and "containers separately" in outcome.out


def test_a_program_gets_translated_mounts_and_no_device_beyond_the_lease(project, docker):
    project.use_sandbox()
    client = project.write("client.py", CLIENT)
    bystander = docker("create", "busybox")
    outcome = project.run_steps(
        f'- uses: actions/checkout@v4\n- run: {sys.executable} {client.name} >> "$TRACE"', "--cpu"
    )
    assert outcome.trace == ["True", "204 0", "True True"]
    docker("rm", bystander)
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
        JobNames("id", Path("/unasked")),
        {"/home/runner/work": "/slot/work"},
        devices.for_containers(),
        [],
        print,
        JobTags(print, Path("/unwritten")),
    )
    request = Request.read("POST", "/v1.50/containers/create?name=x")
    return json.loads(requests.body(request, json.dumps({"HostConfig": host, "Env": env}).encode()))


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
    binds = ["/home/runner/work/r/r/../../..:/a", "/home/runner/data:/b:ro"]
    assert created({"Binds": binds}, [])["HostConfig"]["Binds"] == ["/slot:/a", *binds[1:]]
