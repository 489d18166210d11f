"""Containers that a job's scripts start."""

import signal

import pytest

from hotlap.sandbox.inside.docker.options import read_run_arguments
from tests.docker import uses_docker
from tests.project import USERS, job, wait_for

pytestmark = uses_docker


def test_options_end_at_the_image():
    arguments = read_run_arguments(
        ["-itd", "--rm=false", "-eA=1", "-v", "a:b", "--gpus=all", "img", "--name", "kept"]
    )
    assert arguments.operands == ["img", "--name", "kept"]
    assert arguments.option_words() == [
        "-i",
        "-t",
        "-d",
        "--rm=false",
        "-e",
        "A=1",
        "-v",
        "a:b",
        "--gpus",
        "all",
    ]


def test_a_bystanders_container_image_network_and_volume_survive_the_jobs_clean_up(project, docker):
    docker("build", "-t", "unused", "-", data=b"FROM busybox\nENV UNUSED=1")
    running = docker("run", "-d", "--name", "bystander", "busybox", "sleep", "900")
    stopped = docker("create", "busybox")
    docker("network", "create", "theirs")
    docker("volume", "create", "theirs")
    before = docker.leftovers()
    outcome = project.run_steps(f"""
        - run: |
            docker run -d --init --name own busybox sleep 900
            docker ps --format '{{{{.Names}}}}' >> "$TRACE"
            docker stop $(docker ps -q)
            docker system prune -af --volumes; docker container prune -f; docker volume prune -f; docker image prune -af
            docker ps -aq >> "$TRACE"
            docker rm -f {running[:5]} || true
            docker tag busybox mine; docker rmi mine unused $(docker images -q)
            for try in "kill bystander" "container rm {stopped}" "exec bystander true" \\
                       "cp bystander:/bin/sh ." "network rm theirs" "volume rm theirs"; do
              if sudo docker $try; then echo "$try" >> "$TRACE"; fi
            done
    """)
    assert outcome.trace == ["own"]
    assert docker.leftovers() == before and docker("ps", "-q") == running[:12]
    assert docker("images", "-q", "unused") and not docker("images", "-q", "mine")
    docker("rm", "-f", running, stopped)
    docker("network", "rm", "theirs")
    docker("volume", "rm", "theirs")


def test_two_jobs_may_use_the_same_names(project, docker):
    outcome = project.run_steps(
        """
        - run: |
            docker network create net; docker volume create "v${{ matrix.n }}"
            docker run -d --name=db --network net -e N=${{ matrix.n }} busybox sh -c 'echo $N > /tmp/index.html; httpd -f -h /tmp'
            touch "$TRACE.${{ matrix.n }}"; until [ -e "$TRACE.1" -a -e "$TRACE.2" ]; do sleep 0.05; done
            docker cp db:/tmp/index.html page
            echo ${{ matrix.n }} $(docker exec -e X=y db sh -c 'echo $N') $(cat page) $(docker inspect -f '{{.Name}}' db) \\
              $(docker run --rm --network net busybox wget -qO- db) $(docker ps -qf 'name=^db$' | wc -l) >> "$TRACE"
        """,
        strategy="{matrix: {n: [1, 2]}}",
    )
    assert sorted(outcome.trace) == ["1 1 1 /db 1 1", "2 2 2 /db 2 1"]


@pytest.mark.parametrize("user", USERS)
def test_mounts_follow_the_sandbox_and_roots_files_are_cleared(project, docker, user):
    project.use_sandbox(user)
    outcome = project.run_steps(
        """
        - run: |
            mkdir /tmp/own; echo private > /tmp/own/file
            docker run --rm -v "$PWD:/w" --mount type=bind,src=/tmp/own,dst=/t -v /etc:/host-etc:ro -v /hotlap-blob:/b busybox \\
              sh -c 'mkdir -p /w/root/s /t/root/s; cp /t/file /w/root/s; cp /t/file /b'
            cat root/s/file >> "$TRACE"
        """,
        *("--share", "/hotlap-blob=~/blob"),
    )
    assert outcome.trace == ["private"] and (project.user_home / "blob/file").exists()
    summary = outcome.out.partition("\n\n")[2]
    assert summary.count("which is not shared") == 1 and "a container mounts /etc" in summary


@pytest.mark.parametrize("signals", [1, 2])
def test_a_scripts_container_is_removed_after_ctrl_c(project, docker, signals):
    project.workflow(
        job("- run: docker run --init busybox sh -c 'echo up-$((1 + 1)); sleep 900' & wait")
    )
    process = project.start_run()
    for sign in ("up-2", "cancelling")[:signals]:
        wait_for(lambda sign=sign: sign in process.output.with_suffix(".out").read_text())
        process.send_signal(signal.SIGINT)
    assert project.finish(process).status == 130
    assert docker.leftovers() == []
