"""A resumed job that uses containers gives the verdict that a fresh one would."""

import pytest

from tests.docker import uses_docker
from tests.local.test_going_back import CHECKOUT, resume
from tests.project import job, needs

pytestmark = uses_docker

CHECK = "- {name: Check, run: sh check}\n"


@pytest.fixture(autouse=True)
def check(project, docker):
    project.use_sandbox("plain")
    project.write("check", "false\n")


def mended(project, status=0):
    project.write("check", "true\n")
    return resume(project, status=status)


def test_it_has_its_own_image_although_the_tag_has_moved(project, docker):
    project.write("Dockerfile", "FROM busybox\nENV BUILT=own\n")
    test = "- run: docker run --rm resumed-app sh -c 'echo is $BUILT'; sh check"
    project.run_steps(f"{CHECKOUT}- run: docker build -qt resumed-app .\n{test}", status=1)
    docker("tag", "busybox", "resumed-app")
    assert "is own" in project.hotlap("shell", "-c", "$HOTLAP_STEP").out
    again = resume(project, status=1).out
    assert "is own" in again and 'resumed at "Run docker run' in again


COMPOSE = "services: {a: {image: busybox, volumes: ['./src:/src:ro'], command: sh /src/lib}}"


@pytest.mark.parametrize(
    "script",
    [
        'docker run --rm -v "$PWD/src:/src:ro" busybox sh /src/lib',
        pytest.param("docker-compose run -T --rm a", marks=needs("docker-compose")),
    ],
    ids=["wrapper", "proxy"],
)
def test_it_goes_back_for_an_edit_in_a_read_only_mount(project, script):
    project.write("compose.yml", COMPOSE)
    project.write("src/lib", "true\n")
    project.run_steps(f"{CHECKOUT}- run: {script}\n{CHECK}", status=1)
    project.write("check", "false # outside the mount\n")
    assert 'resumed at "Check"' in resume(project, status=1).out
    project.write("src/lib", "false\n")
    assert "may have read src/lib" in mended(project, status=1).out


def test_so_it_does_for_one_in_its_own_containers(project):
    project.write("lib", "true\n")
    container = "{image: busybox, volumes: ['${{ github.workspace }}:/source:ro']}"
    project.run_steps(f"{CHECKOUT}- run: sh /source/lib\n{CHECK}", container=container, status=1)
    project.write("lib", "false\n")
    assert "✗ Run sh /source/lib" in mended(project, status=1).out


@needs("docker-compose")
def test_compose_builds_again_from_the_edited_source(project):
    project.write("app/Dockerfile", "FROM busybox\nCOPY lib /lib.sh\n")
    project.write("app/lib", "echo old code\n")
    project.write("compose.yml", "services: {a: {build: app, command: sh /lib.sh}}")
    project.run_steps(f"{CHECKOUT}- run: docker-compose run -T --rm a && sh check", status=1)
    project.write("app/lib", "echo new code\n")
    assert "] new code" in mended(project).out


def test_a_checkout_that_does_not_clean_leaves_the_containers_user_its_files(project):
    again = "- {uses: actions/checkout@v4, with: {clean: false}}\n"
    steps = f"{CHECKOUT}- run: mkdir build\n{again}- run: touch build/file"
    project.run_steps(steps, container="{image: busybox, options: --user 1001}")


@pytest.mark.parametrize("mode", ["%s", "'${{ env.WANTED }}'"])
def test_it_starts_again_in_another_container(project, mode):
    def keys(value):
        container = f"{{image: busybox, env: {{MODE: {mode.replace('%s', value)}}}}}"
        return {"container": container, "env": f"{{WANTED: {value}}}"}

    steps = f'{CHECKOUT}- run: test "$MODE" = a\n{CHECK}'
    project.workflow(job(steps, **keys("a")))
    project.run(status=1)
    project.workflow(job(steps, **keys("b")))
    assert "container or services have changed" in mended(project, status=1).out


def test_it_starts_again_in_the_image_that_now_stands_for_its_runner(project):
    project.write("check", "false\n")
    project.run_steps(f"{CHECKOUT}- run: command -v git\n- run: sh check", status=1)
    project.write("check", "true\n")
    outcome = project.hotlap("rerun", "--from-step", "-P", "self-hosted=busybox")
    assert outcome.status == 1 and "image, container or services have changed" in outcome.out


def test_a_step_that_named_a_service_runs_again(project):
    fill = "- run: docker exec ${{ job.services.db.id }} touch /filled\n"
    use = "- run: sh check && docker exec ${{ job.services.db.id }} test -e /filled"
    services = "{db: {image: busybox, command: sleep 600}}"
    project.run_steps(CHECKOUT + fill + use, services=services, status=1)
    assert "it uses job.services.db.id" in mended(project).out


def test_a_shells_changes_outlast_a_new_checkout_in_an_image_without_git(project):
    project.write("old", "")
    project.run_steps(CHECKOUT + CHECK, container="busybox", status=1)
    assert project.hotlap("shell", "-c", "echo true > check").status == 0
    (project.root / "old").unlink()
    assert 'went back to "Run actions/checkout' in resume(project).out


def test_the_containers_own_user_keeps_its_files(project):
    steps = f"{CHECKOUT}- run: mkdir $RUNNER_TEMP/own\n- run: sh check && touch $RUNNER_TEMP/own/a"
    project.run_steps(steps, container="{image: busybox, options: --user 1001}", status=1)
    mended(project)


def test_a_formatter_that_locked_its_folder_fails_again(project):
    project.write("src/code", "ugly\n")
    fix = "sed -i s/ugly/neat/ src/code; chown 0 src; chmod 700 src; exit 1"
    steps = f"{CHECKOUT}- run: test $(cat src/code) = neat || {{ {fix}; }}"
    project.run_steps(steps, container="busybox", status=1)
    assert (
        "undid what the steps that run again had changed in src/code"
        in resume(project, status=1).out
    )


def test_a_plain_user_s_job_starts_afresh_rather_than_go_back_among_root_s_files(project):
    project.write("lib", "old\n")
    steps = f"{CHECKOUT}- run: echo 1 > made\n- run: cat lib >> made\n{CHECK}"
    project.run_steps(steps, container="busybox", status=1)
    project.write("lib", "new\n")
    project.write("check", "grep new made && ! grep old made\n")
    assert "not resumed" in resume(project).out
