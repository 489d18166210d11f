"""Caches, artifacts and logs in a real S3 server, SeaweedFS, which checks every signature."""

import json
import os
import signal
import subprocess

import boto3
import httpx
import pytest

from tests.fleet.network import HUB
from tests.fleet.team import TEMPORAL, Team, is_listening, uses_fleet
from tests.project import job, needs, wait_for

pytestmark = [uses_fleet, needs("weed")]
ENDPOINT, KEY, SECRET = f"http://{HUB}:8333", "a-key", "a-secret"
STORAGE = (
    f'[storage]\nbucket = "files"\nendpoint = "{ENDPOINT}"\nregion = "us-east-1"\nprefix = "ci/"\n'
)
CREDENTIALS = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET}
JOBS = """
    make:
      runs-on: one
      steps:
        - run: head -c 70M /dev/urandom > big; head -c 9 big > small; note $(md5sum < big)
        - {uses: actions/cache/save@v4, with: {path: big, key: big}}
        - {uses: actions/upload-artifact@v4, with: {name: small, path: small}}
    use:
      runs-on: two
      needs: make
      steps:
        - {uses: actions/cache/restore@v4, with: {path: big, key: big}}
        - {uses: actions/download-artifact@v4, with: {name: small}}
        - run: cmp -n 9 big small; note $(md5sum < big); echo the end
"""


@pytest.fixture(scope="module")
def s3(network, tmp_path_factory):
    folder = tmp_path_factory.mktemp("s3")
    user = {"name": "ci", "credentials": [{"accessKey": KEY, "secretKey": SECRET}]}
    (folder / "s3.json").write_text(json.dumps({"identities": [user | {"actions": ["Admin"]}]}))
    options = ["-dir=.", f"-ip={HUB}", "-s3", "-s3.config=s3.json", "-master.volumeSizeLimitMB=500"]
    options += ["-volume.max=40", "-master.raftHashicorp", "-master.electionTimeout=1s"]
    with network.hub.entered(), (folder / "log").open("w") as log:
        server = subprocess.Popen(["weed", "server", *options], cwd=folder, stdout=log, stderr=log)
        try:
            wait_for(lambda: is_listening(8333), 120)
            keys = {"aws_access_key_id": KEY, "aws_secret_access_key": SECRET}
            client = boto3.client("s3", "us-east-1", endpoint_url=ENDPOINT, **keys)
            client.create_bucket(Bucket="files")
        except BaseException:
            server.kill()
            raise
    client.process = server
    yield client
    server.kill()
    server.wait()


@pytest.fixture(scope="module")
def shared_team(shared_project, network, temporal, s3):
    with network.hub.entered():
        shared_project.env |= CREDENTIALS
        team = Team(
            shared_project, network, temporal, f'{STORAGE}[temporal]\naddress = "{TEMPORAL}"'
        )
        for name in ("one", "two"):
            env = team.add_worker(name, "", "--label", name).project.env
            for secret in CREDENTIALS:
                del env[secret]
    return team


def sizes(s3):
    return {
        one["Key"]: one["Size"] for one in s3.list_objects_v2(Bucket="files").get("Contents", ())
    }


def bytes_written_by(process):
    with open(f"/proc/{process.pid}/io") as counts:
        return int(dict(line.split(": ") for line in counts)["wchar"])


def test_files_go_between_workers_without_the_server_and_leave_with_their_runs(team, s3):
    before = bytes_written_by(team.server.process)
    run = team.push(JOBS)
    team.passed(run)
    assert len(team.project.trace) == 2 and len(set(team.project.trace)) == 1
    assert bytes_written_by(team.server.process) - before < 20 << 20
    wait_for(lambda: not list(team.project.home.glob("runs/*/*.log")))
    assert len(sizes(s3)) == 4
    assert "the end" in team.log(run, 2) and "the end" in team.project.hotlap("logs", run).out
    assert team.server.http.get(f"/api/v1/runs/{run}/artifacts/1").content.startswith(b"PK")
    largest = max(sizes(s3), key=sizes(s3).get)
    assert httpx.get(f"{ENDPOINT}/files/{largest}", trust_env=False).status_code == 403

    s3.put_object(Bucket="files", Key=largest, Body=b"damaged")
    restore = "{uses: actions/cache/restore@v4, with: {path: big, key: big}}"
    [again] = team.passed(team.push(f"a: {{runs-on: two, steps: [{restore}]}}"))["jobs"]
    assert "the cache big was damaged, and has been removed" in again["notes"][0]
    wait_for(lambda: not list(team.project.home.glob("runs/*/*.log")))
    team.project.hotlap("gc", "--all")
    assert sizes(s3) == {}


def test_an_upload_that_is_cut_off_leaves_nothing(team, s3):
    def uploads():
        return s3.list_multipart_uploads(Bucket="files").get("Uploads")

    save = "{uses: actions/cache/save@v4, with: {path: big, key: cut}}"
    run = team.push(f"a: {{runs-on: one, steps: [run: head -c 150M /dev/urandom > big, {save}]}}")
    wait_for(lambda: team.query("SELECT 1 FROM objects WHERE attempt AND upload != 'moving'"))
    worker = team.workers["one"].process
    os.kill(worker.pid, signal.SIGSTOP)
    assert uploads()
    worker.kill()
    worker.wait()
    team.server.post(f"runs/{run}/cancel")
    team.mend()
    wait_for(lambda: not uploads())
    assert team.query("SELECT * FROM caches") == []


def test_what_was_stored_before_moves_to_the_bucket_and_back(project, s3, on_hub):
    project.env |= CREDENTIALS
    project.workflow(
        job("""
        - {uses: actions/cache@v4, id: cache, with: {path: file, key: k}}
        - run: echo kept | tee -a file; echo $(wc -l < file) >> $TRACE
        - {uses: actions/upload-artifact@v4, with: {path: file}}
        """)
    )
    project.run()
    config, others = project.write("../server.toml", STORAGE.replace("ci/", "old/")), sizes(s3)
    assert project.hotlap("storage", "move", "--config", config, "--json").json["files"] == 3
    assert {file.suffix for file in project.home.glob("caches/*")} == {".object"}
    for step in (("verify",), ("storage", "move", "--back")):
        assert project.hotlap(*step).status == 0
        assert "kept" in project.hotlap("logs", 1).out
        assert project.run().trace == ["2"]
    assert not [key for key in sizes(s3).keys() - others if key.startswith("old/")]
