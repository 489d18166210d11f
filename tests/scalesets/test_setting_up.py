"""What `hotlap runner` offers, what it says of mistakes, and how it gets GitHub's runner."""

import pytest

from hotlap.common.errors import HotlapError
from hotlap.config import Runner
from hotlap.devices.model import Device, DeviceInventory, HostResources
from hotlap.github.scale_sets.scope import RunnerScope
from hotlap.scalesets.offers import scale_set_offers
from hotlap.worker.capacity import WorkerCapacity
from tests.project import wait_for
from tests.reference.stand_ins import tarball


def offers(runners=(), **kinds):
    devices = tuple(Device(k, f"{k}{n}", n) for k, count in kinds.items() for n in range(count))
    machine = WorkerCapacity("", "", "", HostResources(16, 1 << 36), DeviceInventory(devices), 4, False)  # fmt: skip
    return scale_set_offers("Box 1", runners, machine)


@pytest.mark.parametrize(
    ("url", "api", "path"),
    [
        ("https://github.com/Org", "https://api.github.com", "/orgs/Org"),
        ("https://www.github.com/org/repo.git/", "https://api.github.com", "/repos/org/repo"),
        ("https://github.com/orgs/org", "https://api.github.com", "/orgs/org"),
        ("https://a.ghe.com/enterprises/big", "https://api.a.ghe.com", "/enterprises/big"),
        ("https://git.example.org:8443/o/r.js", "https://git.example.org:8443/api/v3", "/repos/o/r.js"),
    ],
)  # fmt: skip
def test_an_address_names_its_api(url, api, path):
    scope = RunnerScope.parse(url)

    assert (scope.api_url, scope.runners_path) == (api, f"{path}/actions/runners")


@pytest.mark.parametrize("url", ["org/repo", "https://github.com", "https://github.com/a/b/pulls"])
def test_other_addresses_are_refused(url):
    with pytest.raises(HotlapError, match="--url must be"):
        RunnerScope.parse(url)


@pytest.mark.parametrize(
    ("devices", "expected"),
    [
        ({}, {"cpu": 4}),
        ({"cuda": 6}, {"cpu": 4, "1gpu": 6, "2gpu": 3, "4gpu": 1, "6gpu": 1}),
        ({"cuda": 1, "rocm": 2}, {"cpu": 4, "1cuda": 1, "1rocm": 2, "2rocm": 1}),
    ],
)
def test_without_settings_the_devices_decide(devices, expected):
    found = {(*one.labels, one.capacity) for one in offers(**devices)}

    assert found == {(f"box-1-{k}", f"hotlap-{k}", count) for k, count in expected.items()}


def test_an_entry_keeps_its_labels_and_group_and_as_many_run_as_fit():
    rule = Runner(("self-hosted", "2gpu", "a: b" * 20), "GPU boxes", cpus=6)

    (offer,) = offers([rule], cuda=8)

    assert (offer.need.count, offer.capacity, len(offer.name)) == (2, 2, 55)
    assert offer.runs_on(["self-hosted", "2gpu"]) == 'runs-on: {group: "GPU boxes", labels: [self-hosted, "2gpu"]}'  # fmt: skip


def test_an_entry_that_could_never_run_is_a_mistake():
    with pytest.raises(HotlapError, match="cannot offer big: it needs 4 devices"):
        offers([Runner(("big",), devices=4)], cuda=2)
    with pytest.raises(HotlapError, match="give each its own labels"):
        offers([Runner(("a",)), Runner(("A",))])


def test_check_tries_everything_and_makes_nothing(box, project, github):
    done = project.hotlap(*box.arguments("--check"))

    assert done.status == 0 and github.leftovers() == []
    assert "starts in a sandbox" in done.out and "runs-on: gpu  # 1 of 1 cuda device" in done.out


def test_check_names_what_is_wrong(box, project, github):
    def error(**env):
        done = project.hotlap(*box.arguments("--check"), env=env)
        assert done.status == 2
        return done.err

    assert "The token is wrong, or has expired" in error(HOTLAP_GITHUB_TOKEN="ghp_other")
    project.declare_devices(1, '[[runners]]\ngroup = "gpu bxes"')
    assert 'has no runner group "gpu bxes"' in error()
    github.may_manage_runners = False
    assert 'needs the repository permission "Administration: read and write"' in error()


def test_a_second_process_of_one_name_is_refused_and_dropped_labels_are_named(box, project, github):
    github.keeps_labels = False
    box.start()

    second = project.hotlap(*box.arguments())

    assert second.status == 2 and "is running already" in second.err
    assert [one.name for one in github.scale_sets.values()] == ["box-gpu"]
    said = box.stop().out
    assert "did not keep the labels of box-gpu" in said and "runs-on: box-gpu " in said


def test_the_scale_set_of_another_machine_with_this_name_is_left_alone(box, project, github):
    box.start()
    twin = project.start(*box.arguments(), env={"HOTLAP_HOME": str(project.scratch / "twin")})
    wait_for(lambda: "409 Conflict" in (twin.output.with_suffix(".err")).read_text())

    twin.terminate()

    assert project.finish(twin).status == 0 and len(github.scale_sets) == 1
    box.stop()


def release(script):
    return tarball({"./bin/Runner.Listener": f"#!/bin/sh\n{script}"}, permissions=0o755)


def test_a_download_without_its_checksum_is_never_unpacked(box, project, github):
    box.runner_dir, github.package, github.checksum = None, release("echo 2.1.0"), "0" * 64

    done = project.hotlap(*box.arguments("--check"))

    assert done.status == 2 and "does not have the checksum that GitHub lists" in done.err
    assert list(project.home.glob("github-runner/*")) == []


@pytest.mark.parametrize("user", ["plain"])
def test_a_runner_that_github_turns_away_is_replaced_by_the_current_one(box, project, github):
    box.runner_dir, github.package = None, release("echo Runner version v1 is deprecated; exit 1")
    box.start()
    github.package = release(f"echo current >> {project.trace_file}; sleep 999")

    box.queue("true")

    wait_for(lambda: project.trace == ["current"])
    wait_for(lambda: len(list(project.home.glob("github-runner/*"))) == 1)
    assert "status 1: Runner version v1 is deprecated" in box.stop().text
