"""No job can fill the state folder, and tidying takes nothing that is in use."""

import os

from hotlap.store.database import Database
from hotlap.store.files.folders import using_downloads
from hotlap.store.files.layout import size_of
from hotlap.store.retention import collect
from tests.project import job
from tests.server.serving import Server


def test_a_log_keeps_its_start_and_the_end_of_each_step(project):
    steps = "- run: seq 2000000\n- run: seq 500000; echo the cause; exit 1"
    ran = project.run_steps(steps, env={"HOTLAP_MAX_LOG_SIZE": "1MiB"}, status=1)
    assert "its log passed max-log-size" in ran.text
    first, second = (one["log"] for one in project.hotlap("logs", "--json").json[-2:])
    assert (first.startswith("1\n2\n3\n"), first.endswith("\n2000000\n")) == (True, True)
    assert ("is left out here" in second, "\n500000\nthe cause\n" in second) == (True, True)
    assert 700_000 < len(first) + len(second) <= 1 << 20


def test_a_jobs_artifacts_have_a_limit(project):
    upload = "- uses: actions/upload-artifact@v4\n  with: {name: NAME, path: f, overwrite: true}\n"
    steps = "- run: head -c 600K /dev/urandom > f\n" + "".join(
        upload.replace("NAME", name) for name in ("one", "one", "two")
    )
    ran = project.run_steps(steps, env={"HOTLAP_MAX_ARTIFACTS_SIZE": "1MiB"}, status=1)
    assert 'with "two", the job\'s artifacts would take 1.2 MiB' in ran.text
    assert [one["name"] for one in project.hotlap("artifacts", "--json").json] == ["one"]


def test_download_caches_that_are_always_in_use_are_replaced_and_then_dropped(tmp_path):
    database = Database(tmp_path)
    with using_downloads(tmp_path, "owner") as first:
        (first / "wheel").write_bytes(bytes(5000))
        (tmp_path / "pythons/cpython").mkdir()
        assert collect(database, 1000).folders == 0
        assert (first / "wheel").exists()
        later = using_downloads(tmp_path, "owner")
        second = later.__enter__()
    assert collect(database, 1000).kept_bytes == 0
    assert (first.exists(), second.exists()) == (False, True)
    assert (tmp_path / "pythons/cpython").exists()
    later.__exit__(None, None, None)


def test_mirrors_and_sent_working_trees_count_and_go_with_their_runs(project):
    project.workflow(job("- run: 'true'"))
    server = Server(project).start()
    server.ended(*server.push())
    for _ in range(2):
        project.write("weights", os.urandom(1 << 20))
        assert project.hotlap("run", "--remote", env=server.client_env).status == 0
    server.stop()
    for file in (project.home / "mirrors").rglob("*"):
        os.utime(file, (0, 0))
    assert project.hotlap("gc", "--json").json["kept_bytes"] > 2 << 20

    database = Database(project.home)
    database.execute("UPDATE runs SET bytes = 1e9 WHERE id < 3")
    assert project.hotlap("gc", "--max-size", "10MiB", "--json").json["runs"] == 2
    assert 1 << 20 < size_of(project.home / "mirrors") < 2 << 20
    assert project.hotlap("gc", "--all", "--json").json["kept_bytes"] == 0
    assert size_of(project.home / "mirrors") == 0
