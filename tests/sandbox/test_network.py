"""A job's own network. The machine and the far host are namespaces that each test makes."""

import os
import subprocess
import textwrap

import pytest

from tests.project import USERS, job, needs, wait_for

pytestmark = [
    needs("ip", "ss", "nsenter"),
    pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to make networks"),
]

PYTHON = "/usr/bin/python3 -IS"
_LINK = """
ip link set lo up
ip link add lan0 type veth peer name lan0 netns {far}
ip address add 10.9.0.1/24 dev lan0
ip address add fd09::1/64 dev lan0 nodad
ip link set lan0 up
ip route add default via 10.9.0.2
nsenter --net=/proc/{far}/ns/net sh -ec '
    ip link set lo up
    ip link set lan0 up
    ip address add 10.9.0.2/24 dev lan0
    ip address add fd09::2/64 dev lan0 nodad
    ip address add 10.77.0.1/32 dev lo'
"""
# Answers with its name over TCP and UDP, until it is killed.
_SERVER = """
import socket, sys, threading
name, host, port = sys.argv[1].encode(), sys.argv[2], int(sys.argv[3])
family = socket.AF_INET6 if ":" in host else socket.AF_INET
tcp = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
udp = socket.socket(family, socket.SOCK_DGRAM)
udp.bind((host, port))
def answer():
    while True:
        udp.sendto(name, udp.recvfrom(9)[1])
threading.Thread(target=answer, daemon=True).start()
print(flush=True)
while True:
    with tcp.accept()[0] as client:
        client.sendall(name)
"""
_ASK = """
import socket, sys
for host, port in (one.rsplit(":", 1) for one in sys.argv[1:]):
    try:
        print(socket.create_connection((host, port), 30).recv(99).decode())
    except ConnectionRefusedError:
        print("refused")
"""


class Host:
    def __init__(self):
        self._processes = []
        holder = self._start("unshare", "--net", "sh", "-c", "echo; exec sleep infinity")
        self.pid, self.inside = holder.pid, ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            with process:
                process.kill()

    def serve(self, name, host, port):
        self._start(*self.inside, *PYTHON.split(), "-c", _SERVER, name, host, str(port))

    def ask(self, *places):
        argv = [*self.inside, *PYTHON.split(), "-c", _ASK, *places]
        return subprocess.check_output(argv, text=True).split()

    def _start(self, *argv):
        self._processes.append(process := subprocess.Popen(argv, stdout=subprocess.PIPE))
        assert process.stdout.readline()
        return process


@pytest.fixture
def far():
    with Host() as host:
        yield host


@pytest.fixture
def machine(project, far):
    with Host() as host:
        subprocess.run([*host.inside, "sh", "-ec", _LINK.format(far=far.pid)], check=True)
        project.prefix[:0] = host.inside
        project.write("serve", f"#!/usr/bin/python3 -IS{_SERVER}".encode())
        project.write("ask", f"#!/usr/bin/python3 -IS{_ASK}".encode())
        yield host


def in_python(project, code):
    project.write("step.py", code)
    steps = f'- uses: actions/checkout@v4\n- run: {PYTHON} step.py >> "$TRACE"'
    return project.run_steps(steps).trace


def script(text):
    body = textwrap.indent(textwrap.dedent(text), " " * 4)
    return f'- uses: actions/checkout@v4\n- run: |\n    exec &>> "$TRACE"{body}'


@pytest.mark.parametrize("user", USERS)
def test_a_job_reaches_its_own_servers_then_the_machines_and_other_hosts(
    project, machine, far, user
):
    project.use_sandbox(user)
    far.serve("far", "::", 7000)
    machine.serve("loopback", "127.0.0.1", 7001)
    machine.serve("machine", "::", 7002)
    steps = script("""
        ./ask 10.9.0.2:7000 10.77.0.1:7000 fd09::2:7000 ::ffff:10.9.0.2:7000 10.9.0.2:7001
        ./ask localhost:7001 10.9.0.1:7001 10.9.0.1:7002 ::1:7002 0.0.0.0:7002 127.0.0.1:7003
        read < <(./serve own 127.0.0.1 7002)
        ./ask 127.0.0.1:7002 ::1:7002 10.9.0.1:7002
        """)
    assert project.run_steps(steps).trace == [
        *("far", "far", "far", "far", "refused"),
        *("loopback", "refused", "machine", "machine", "machine", "refused"),
        *("own", "refused", "machine"),
    ]


@pytest.mark.parametrize("user", USERS)
def test_a_socket_that_leaves_the_job_is_as_the_job_made_it(project, machine, far, user):
    project.use_sandbox(user)
    far.serve("far", "10.9.0.2", 7000)
    machine.serve("resolver", "127.0.0.53", 7053)
    code = """
        import os, select, threading
        from socket import *
        FAR = ("10.9.0.2", 7000)

        one, ready = socket(), select.epoll()
        one.setsockopt(IPPROTO_TCP, TCP_NODELAY, 1)
        one.setsockopt(SOL_SOCKET, SO_RCVBUF, 20_000)
        one.bind(("10.9.0.1", 7777))
        one.setblocking(False)
        twin = one.dup()
        twin.set_inheritable(True)
        ready.register(one, select.EPOLLIN)
        one.connect_ex(FAR)
        print(ready.poll(30)[0][0] == one.fileno(), twin.recv(9), one.getsockname())
        print(one.getsockopt(IPPROTO_TCP, TCP_NODELAY), one.getsockopt(SOL_SOCKET, SO_RCVBUF))
        print(os.get_blocking(one.fileno()), one.get_inheritable(), twin.get_inheritable())

        def datagrams():
            for place in (FAR, ("127.0.0.53", 7053)):
                unconnected, connected = socket(type=SOCK_DGRAM), socket(type=SOCK_DGRAM)
                unconnected.sendto(b"?", place)
                connected.connect(place)
                connected.send(b"?")
                print(unconnected.recv(9), connected.recv(9), connected.getsockname()[0])
        (thread := threading.Thread(target=datagrams)).start()
        thread.join()

        patient = socket()
        print(os.strerror(patient.connect_ex(("127.0.0.1", 7005))))
        server = create_server(("127.0.0.1", 7005))
        print(patient.connect_ex(("127.0.0.1", 7005)), server.accept()[1] == patient.getsockname())
        print([name for _, name in if_nameindex()])
        """
    assert in_python(project, code) == [
        "True b'far' ('10.9.0.1', 7777)",
        "1 40000",
        "False False True",
        "b'far' b'far' 10.9.0.1",
        "b'resolver' b'resolver' 127.0.0.1",
        "Connection refused",
        "0 True",
        "['lo', 'lan0']",
    ]


@pytest.mark.parametrize("user", USERS)
def test_a_jobs_server_is_reached_from_other_hosts_and_by_no_other_job(project, machine, far, user):
    project.use_sandbox(user)
    steps = script(f"""
        read < <(./serve job 0.0.0.0 8000)
        read < <(./serve private 127.0.0.1 8001)
        read < <(./serve brief :: 8002); brief=$!
        echo serving
        until [ -e {project.shared}/asked ]; do sleep 0.05; done
        kill $brief
        sleep 600
        """)
    project.workflow(job(steps))
    serving = project.start_run()
    wait_for(lambda: project.trace == ["serving"])
    assert far.ask("10.9.0.1:8000", "10.9.0.1:8001", "fd09::1:8002") == ["job", "refused", "brief"]
    assert machine.ask("127.0.0.1:8001") == ["private"]

    other = script("\n./ask 127.0.0.1:8000 10.9.0.1:8000 127.0.0.1:8001 127.0.0.1:8002")
    assert project.run_steps(other).trace == ["refused"] * 4

    def listening():
        table = subprocess.check_output([*machine.inside, "ss", "-Hltn"], text=True)
        ports = {line.split()[3].rpartition(":")[2] for line in table.splitlines()}
        return sorted(ports & {"8000", "8001", "8002"})  # Hotlap's own services listen too.

    (project.shared / "asked").touch()
    wait_for(lambda: listening() == ["8000", "8001"])
    serving.kill()
    wait_for(lambda: not listening())


def test_what_a_job_does_to_its_network_reaches_neither_the_machine_nor_the_next(project, machine):
    project.use_sandbox("root")
    steps = script("""
        ip -4 route show default | cut -d' ' -f1-5
        ip link delete lan0
        """)
    trace = project.run_steps(steps, "--concurrent-jobs", 1, strategy="{matrix: {n: [1, 2]}}").trace
    assert trace == ["default via 10.9.0.2 dev lan0"] * 2


_INFINIBAND = "mount -t tmpfs tmpfs /sys/class; mkdir -p /sys/class/infiniband/mlx5_0"


@pytest.mark.parametrize(
    ("setting", "set_up", "is_shared"),
    [
        ('network = "host"', ":", True),
        ("", _INFINIBAND, True),
        ('network = "private"', _INFINIBAND, False),
    ],
)
def test_a_runner_or_infiniband_chooses_the_machines_network(
    project, machine, setting, set_up, is_shared
):
    project.use_sandbox("root")
    project.prefix[:0] = ["unshare", "--mount", "sh", "-ec", f'{set_up}; exec "$@"', "sh"]
    project.write("hotlap.toml", f'[[runners]]\nlabels = ["self-hosted"]\n{setting}')
    outcome = project.run_steps(script('\nreadlink /proc/self/ns/net; echo "[$MASTER_PORT]"'))
    assert (outcome.trace[0] == os.readlink(f"/proc/{machine.pid}/ns/net")) == is_shared
    assert outcome.trace[1] == "[]"
    assert "share this machine's ports" not in outcome.text


def test_without_network_namespaces_each_job_gets_a_port_and_the_run_says_so_once(project, machine):
    project.use_sandbox("root")
    forbid = 'echo 0 > /proc/sys/user/max_net_namespaces; exec "$@"'
    as_plain_user = ["unshare", "--map-user=1000", "--map-group=1000"]
    project.prefix += ["unshare", "--map-root-user", "sh", "-ec", forbid, "sh", *as_plain_user]
    steps = script(
        '\nread < <(./serve ok 127.0.0.1 "$MASTER_PORT"); ./ask "localhost:$MASTER_PORT"'
    )
    outcome = project.run_steps(steps, strategy="{matrix: {n: [1, 2]}}")
    assert outcome.trace == ["ok", "ok"]
    notes = [note for one in project.last_run()["jobs"] for note in one["notes"]]
    assert len([note for note in notes if "jobs share this machine's ports" in note]) == 1


def test_two_torchrun_jobs_pass_together_on_one_port(project, machine, frameworks):
    project.use_sandbox("plain")
    project.env["PLAIN_USER_REACHES"] = str(frameworks.parent.resolve())
    project.write(
        "train.py",
        f"""
        import os, pathlib, time
        import torch, torch.distributed as dist

        dist.init_process_group("gloo")
        shared = pathlib.Path("{project.shared}")
        (shared / f"joined-{{os.environ['N']}}").touch()
        while len(list(shared.glob("joined-*"))) < 2:
            time.sleep(0.05)
        dist.all_reduce(total := torch.tensor(int(os.environ["N"])))
        os.write(1, f"{{os.environ['N']}} sums to {{total.item()}}\\n".encode())
        dist.destroy_process_group()
        """,
    )
    torchrun = f"{frameworks.resolve()}/python -m torch.distributed.run"
    steps = script(
        f"\nN=${{{{ matrix.n }}}} {torchrun} --nproc-per-node 2 --master-port 29500 train.py"
    )
    trace = project.run_steps(steps, strategy="{matrix: {n: [1, 10]}}", timeout_minutes=6).trace
    sums = sorted(line for line in trace if " sums to " in line)
    assert sums == ["1 sums to 2"] * 2 + ["10 sums to 20"] * 2
