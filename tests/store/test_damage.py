"""What is stored is verified, and a backup brings back what is lost."""

import random
import zipfile

import pytest

from tests.project import job, wait_for
from tests.server.serving import Server, traces

CACHED = """
    - uses: actions/cache@v4
      id: cache
      with: {path: data, key: data}
    - run: |
        [ -e data ] || { seq 50000 | shuf > data; echo made >> $TRACE; }
        sort -n data | cmp - <(seq 50000)
"""


def zero(file, at=None, count=4096):
    with file.open("r+b") as data:
        data.seek(file.stat().st_size // 2 if at is None else at)
        data.write(bytes(count))


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


@pytest.mark.parametrize("damage", [zero, cut])
def test_a_damaged_cache_is_missed_and_saved_again(project, damage):
    assert project.run_steps(CACHED).trace == ["made"]
    damage(project.home / "caches/1")
    assert project.run().trace == ["made"]
    assert project.run().trace == []


def test_damaged_logs_and_artifacts_are_named_with_the_way_out(project):
    project.run_steps("""
        - run: echo first
        - run: seq 20000 | shuf | tee file
        - uses: actions/upload-artifact@v4
          with: {name: results, path: file}
    """)
    assert project.hotlap("verify").out == "Everything in the state folder is whole.\n"
    log, whole = project.home / "runs/1/job-1.log", (project.home / "runs/1/job-1.log").read_bytes()
    flipped = bytearray(whole)
    flipped[whole.index(b"first\n")] ^= 1
    for damage in (zero, cut, lambda _: log.write_bytes(flipped), lambda _: log.unlink()):
        log.write_bytes(whole)
        damage(log)
        printed = project.hotlap("logs")
        assert (printed.status, 'the log of "a" is damaged' in printed.err) == (2, True)
    zero(project.home / "runs/1/artifact-1")
    refused = project.hotlap("artifacts", "last", "-o", project.scratch / "out")
    assert 'the stored artifact "results" is damaged' in refused.err
    found = project.hotlap("verify")
    assert (found.status, len(found.out.splitlines())) == (1, 2)


def test_damage_anywhere_in_a_log_is_noticed_and_never_crashes_a_reader(tmp_path):
    from hotlap.store.files.logs import JobLog

    (tmp_path / "runs/1").mkdir(parents=True)
    log, file, chance = JobLog(tmp_path, 1, 1), tmp_path / "runs/1/job-1.log", random.Random(1)
    writer = log.writer()
    for step in range(1, 9):
        writer.write(step, b"line %d\n" % step * chance.choice([1, 300]))
    writer.close()
    whole = file.read_bytes()
    assert not log.is_damaged(len(whole))
    for at in range(len(whole)):
        file.write_bytes(whole[:at] + bytes([whole[at] ^ chance.randint(4, 255)]) + whole[at + 1 :])
        assert log.is_damaged(len(whole)), at
        list(log.read_steps())


def test_a_lost_database_is_named_and_no_number_is_used_again(project):
    project.run_steps("- run: echo $GITHUB_RUN_ID $GITHUB_RUN_NUMBER | tee -a $TRACE")
    project.run()
    database = project.home / "history.sqlite"
    zero(database, 8192, database.stat().st_size - 8192)
    for _ in range(2):
        refused = project.hotlap("runs")
        assert (refused.status, "`hotlap restore`" in refused.err) == (2, True), refused.text
        database.write_bytes(b"")
    database.unlink()
    assert project.run().trace == ["3 3"]
    assert "1 1" not in project.hotlap("logs").out


def test_a_backup_beside_a_running_server_restores_whole(project):
    upload = "- run: echo ${{ secrets.WORD }} | rev > f\n- uses: actions/upload-artifact@v4\n  with: {path: f}"
    project.workflow(job(upload))
    server, backup = Server(project).start(), project.scratch / "backup.zip"
    server.set_secret("WORD", "gnirts")
    server.ended(*server.push())
    project.workflow(job("- run: echo began >> ${{ vars.TRACE }}; sleep 600"))
    [going] = server.push()
    wait_for(lambda: project.trace)
    assert "keep it private" in project.hotlap("backup", backup).out
    assert backup.stat().st_mode & 0o077 == 0
    assert "Hotlap is running" in project.hotlap("restore", backup).err
    project.workflow(traces("push", "$GITHUB_RUN_ID $GITHUB_RUN_NUMBER"))
    server.ended(*server.push())
    server.kill()
    project.hotlap("runs")

    restored = project.hotlap("restore", backup, "--json").json
    assert (restored["next_run"], restored["interrupted"]) == (4, [going])
    assert project.hotlap("verify").status == 0
    server.start()
    wait_for(lambda: len(project.trace) == 3)  # It catches up on the push that the backup lacks.
    server.ended(*server.push())
    assert project.trace == ["began", "3 3", "4 4", "5 5"]
    server.kill()

    project.home.rename(project.scratch / "lost")  # The server's `rm` may still be at work in it.
    assert project.hotlap("restore", backup, "--json").json["next_run"] == 1003
    server.start()
    again = server.post("runs/1/rerun")["id"]
    assert server.ended(again)["conclusion"] == "success"
    for run in (1, again):
        project.hotlap("artifacts", run, "artifact", "-o", project.scratch / str(run))
        assert (project.scratch / str(run) / "f").read_text() == "string\n"


def test_a_bad_backup_changes_nothing(project):
    project.run_steps("- run: seq 20000 | shuf")
    backup = project.scratch / "backup.zip"
    project.hotlap("backup", backup)
    whole = backup.read_bytes()
    for damage in (zero, cut, lambda _: zipfile.ZipFile(backup, "w").close()):
        backup.write_bytes(whole)
        damage(backup)
        assert "is no whole backup" in project.hotlap("restore", backup).err
    assert [one["id"] for one in project.hotlap("runs", "--json").json] == [1]
    assert "cannot write" in project.hotlap("backup", project.scratch / "no/such.zip").err
