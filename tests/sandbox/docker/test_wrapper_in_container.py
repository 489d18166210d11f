"""`docker` in the steps of a job that has a container."""

import shutil

import pytest

from tests.docker import uses_docker
from tests.project import USERS

pytestmark = uses_docker


def with_docker_at(project, path, image, options=""):
    volumes = [f"{project.shared}:{project.shared}", f"{shutil.which('docker')}:{path}:ro"]
    return f"{{image: {image}, volumes: {volumes}, options: '{options}'}}"


@pytest.mark.parametrize("user", USERS)
def test_it_reaches_only_the_jobs_own_containers(project, docker, debian_image, user):
    project.use_sandbox(user)
    project.trace_file.chmod(0o666)
    bystander = docker("run", "-d", "--name", "bystander", "busybox", "sleep", "900")
    outcome = project.run_steps(
        """
        - run: |
            echo mounted > file
            docker run -d --name inner --gpus all -v "$PWD:/a" -v .:/b busybox sleep 900
            docker ps --format '{{.Names}}' | grep -x -e inner -e bystander >> "$TRACE"
            docker exec inner cat /a/file /b/file >> "$TRACE"
            docker stop -t0 bystander || echo refused >> "$TRACE"
        """,
        "--cpu",
        container=with_docker_at(project, "/usr/bin/docker", debian_image, "--user 1001"),
    )
    assert outcome.trace == ["inner", "mounted", "mounted", "refused"]
    assert "--cpu dropped `--gpus all`" in outcome.out.partition("\n\n")[2]
    assert docker("ps", "-q") == bystander[:12] and docker.leftovers() == [bystander[:12]]
    docker("rm", "-f", bystander)


def test_there_is_none_until_a_step_installs_it(project, docker, debian_image):
    outcome = project.run_steps(
        """
        - run: command -v docker || echo none >> "$TRACE"; echo /opt/later >> "$GITHUB_PATH"
        - run: docker run -d --name inner busybox sleep 900; docker exec inner echo ran >> "$TRACE"
        """,
        container=with_docker_at(project, "/opt/later/docker", debian_image),
    )
    assert outcome.trace == ["none", "ran"] and docker.leftovers() == []
