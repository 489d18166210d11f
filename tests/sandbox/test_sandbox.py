import json
import os
import pty
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.docker import uses_docker
from tests.project import USERS, job, needs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the sandbox needs Linux")


@pytest.fixture(params=USERS)
def user(project, request):
    project.use_sandbox(request.param)
    return request.param


@pytest.fixture
def elsewhere():
    """A folder that anyone may write to, outside both home and /tmp."""
    if os.geteuid():
        pytest.skip("needs root")
    folder = Path(tempfile.mkdtemp(dir="/opt", prefix="hotlap-test-"))
    folder.chmod(0o777)
    yield folder
    shutil.rmtree(folder)


def in_mount_namespace(project, script):
    if os.geteuid():
        pytest.skip("needs root")
    project.prefix[:0] = ["unshare", "--mount", "sh", "-ec", f'{script}; exec "$@"', "sh"]


def test_what_a_job_writes_outside_its_folder_is_its_own_and_is_gone_afterwards(project, user):
    for name in ("changed", "deleted"):
        (project.user_home / name).write_text("host\n")
    project.write("tracked", "host\n")
    (project.scratch / "in-host-tmp").touch()
    name = project.scratch.name
    project.workflow(f"""
        on: push
        jobs:
          a:
            runs-on: self-hosted
            steps:
              - run: |
                  cd; echo job >> changed; rm deleted; touch new /tmp/{name} /dev/shm/{name}
                  echo job >> {project.root}/tracked
              - run: cd; echo $(cat changed) $(ls) $(ls /dev/shm) $(ls {project.home}/work) >> "$TRACE"
              - run: test ! -e {project.scratch}/in-host-tmp -a ! -e {project.home}/history.sqlite
          b:
            needs: a
            runs-on: self-hosted
            steps: [{{run: 'cd; echo $(cat changed) $(ls) $(ls /dev/shm) >> "$TRACE"'}}]
    """)
    assert project.run().trace == [f"host job changed new {name} 0", "host changed deleted"]
    assert sorted(path.read_text() for path in project.user_home.iterdir()) == ["host\n", "host\n"]
    assert (project.root / "tracked").read_text() == "host\n"
    assert not os.path.exists(f"/tmp/{name}") and not os.path.exists(f"/dev/shm/{name}")


def test_a_job_sees_only_its_own_processes(project, user):
    outcome = project.run_steps("""
        - run: ps -A -o args > "$TRACE"
        - run: python3 -c 'import os; os.openpty()'; head -c 1 /dev/urandom > /dev/null
    """)
    assert len(outcome.trace) <= 4 and not any("-m hotlap" in line for line in outcome.trace)


def test_the_system_is_copy_on_write(project, user, elsewhere):
    steps = f'- run: for f in {elsewhere}/new /hotlap-new; do touch $f && echo wrote || echo refused; done >> "$TRACE"'
    assert project.run_steps(steps).trace == ["wrote"] * 2
    assert not os.listdir(elsewhere) and not os.path.exists("/hotlap-new")


def test_data_disks_are_seen_and_never_changed_even_inside_home(project, user, elsewhere):
    (project.user_home / "models").mkdir()
    (project.user_home / "file").write_text("host\n")
    disks = (elsewhere, project.user_home / "models")
    for number, disk in enumerate(disks):
        real = project.scratch / f"disk-{number}"
        real.mkdir(mode=0o777)
        (real / "data").write_text("rows\n")
        in_mount_namespace(project, f"mount --bind {real} {disk}")
    outcome = project.run_steps(f"""
        - run: |
            cat {disks[0]}/data ~/models/data >> "$TRACE"
            echo job >> ~/file; echo job >> ~/models/data; rm {disks[0]}/data || true
    """)
    assert outcome.trace == ["rows", "rows"]
    assert [path.read_text() for path in project.scratch.glob("disk-*/data")] == [
        "rows\n",
        "rows\n",
    ]
    assert (project.user_home / "file").read_text() == "host\n"


def test_shared_paths_are_real_and_may_stand_anywhere(project, user):
    steps = "- run: echo kept | tee /hotlap-blob/a /usr/hotlap-deep/er/b ~/results/c"
    shares = ("/hotlap-blob=~/blob", "/usr/hotlap-deep/er=~/blob", "~/results")
    project.run_steps(steps, *(word for share in shares for word in ("--share", share)))
    written = {str(path.relative_to(project.user_home)) for path in project.user_home.glob("*/*")}
    assert written == {"blob/a", "blob/b", "results/c"}
    assert not os.path.exists("/hotlap-blob") and not os.path.exists("/usr/hotlap-deep")


def test_credentials_are_hidden_unless_shared(project, user):
    names = ".ssh/id_ed25519 .aws/credentials .docker/config.json .pypirc .git-credentials .cache/huggingface/token"
    for name in names.split():
        project.write(f"../home/{name}", "secret")
    steps = f'- run: cd; ls -d {names} >> "$TRACE" || true; mkdir -p .ssh; echo own > .pypirc'
    assert project.run_steps(steps).trace == []
    assert project.run("--share", "~/.aws").trace == [".aws/credentials"]
    assert (project.user_home / ".pypirc").read_text() == "secret"


def test_download_caches_persist_for_each_repository(project, user):
    steps = """
        - run: |
            cd ~/.cache; ls */kept huggingface/hub/kept >> "$TRACE" || true
            touch pip/kept uv/kept torch/kept ccache/kept huggingface/hub/kept
    """
    assert project.run_steps(steps).trace == []
    assert len(project.run().trace) == 5
    project.git("remote", "set-url", "origin", "https://github.com/example/other")
    assert project.run().trace == []
    assert not (project.user_home / ".cache").exists()
    assert project.hotlap("gc", "--all", "--json").json["folders"] == 2


def test_a_job_can_remove_the_download_caches_and_the_next_still_has_them(project, user):
    for name in ("pip/own", "huggingface/hub/own", "huggingface/token"):
        project.write(f"../home/.cache/{name}", "host")
    steps = """
        - run: |
            ls ~/.cache/pip/ >> "$TRACE"; touch ~/.cache/pip/kept
            rm -rf ~/.cache/pip ~/.cache/huggingface ~/.cache/uv/; test ! -e ~/.cache/pip
            mkdir ~/.cache/pip; rm -rf ~/.cache; test ! -e ~/.cache
    """
    assert project.run_steps(steps).trace == []
    assert project.run().trace == ["kept"]
    assert os.listdir(project.user_home / ".cache/pip") == ["own"]


def test_the_cache_action_saves_a_download_caches_files_and_not_its_link(project, user):
    steps = """
        - {uses: actions/cache@v4, with: {path: ~/.cache/pip, key: k}}
        - run: ls ~/.cache/pip/ >> "$TRACE"; touch ~/.cache/pip/kept
    """
    assert project.run_steps(steps).trace == []
    assert project.run("--isolation", "none").trace == ["kept"]
    assert not (project.user_home / ".cache/pip").is_symlink()


def test_a_folder_inside_a_download_cache_can_be_shared(project, user):
    project.run_steps("- run: touch ~/.cache/torch/hub/new", "--share", "~/.cache/torch/hub")
    assert (project.user_home / ".cache/torch/hub/new").exists()


def test_a_job_changes_its_own_copy_of_the_file_that_git_config_global_names(project, user):
    outcome = project.run_steps("""
        - run: git config --global user.name Job
        - run: (git config user.name; git config user.email) >> "$TRACE"
    """)
    assert outcome.trace == ["Job", "test@example.com"]
    assert project.git("config", "user.name") == "Test"


@pytest.mark.parametrize("name", ["home/.gitconfig", "config/git/config", "named"])
def test_credentials_in_gits_configuration_are_hidden_and_the_rest_works(project, user, name):
    included = project.write("../home/included", "[github]\ntoken = SECRET\nuser = me\n")
    text = f"""
        [http "https://example.com/"]
            extraHeader = Authorization: Bearer SECRET
            sslVerify
        [url "https://me:SECRET@mirror.example.com/"]
            insteadOf = https://example.com/
        [url "ssh://git@example.org/"]
            insteadOf = https://example.org/
        [safe]
            directory = *
        [include]
            path = {included}
    """
    file = project.write(f"../{name}", text)
    del project.env["GIT_CONFIG_GLOBAL"]
    project.env |= {"GIT_CONFIG_GLOBAL": str(file)} if name == "named" else {}
    outcome = project.run_steps(f"""
        - run: |
            exec >> "$TRACE"
            grep -l SECRET {file} {included} || true
            git config github.user; git config --bool http.https://example.com/.sslVerify
            git ls-remote --get-url https://example.com/a; git ls-remote --get-url https://example.org/a
            git config --file {included} user.name Job
    """)
    assert outcome.trace == [
        "me",
        "true",
        "https://mirror.example.com/a",
        "ssh://git@example.org/a",
    ]
    assert "SECRET" in file.read_text() and "Job" not in included.read_text()
    assert project.run("--share", file).trace[0] == str(file)


def test_a_large_discarded_write_is_reported_with_the_line_that_keeps_it(project, user):
    outcome = project.run_steps(
        "- run: mkdir -p ~/data/set /tmp/out; head -c 60M /dev/zero | tee /tmp/out/big > ~/data/set/big"
    )
    assert outcome.out.count("! discarded") == 2
    for path in (f"{project.user_home}/data/set", "/tmp/out"):
        assert (
            f'discarded 60 MiB that the job wrote to {path}; to keep it, put share = ["{path}"]'
            in outcome.out
        )


def test_no_share_is_suggested_for_the_systems_own_folders(project):
    project.use_sandbox("root")
    outcome = project.run_steps("""
        - run: for d in /var/hotlap-data /usr/hotlap-data; do mkdir $d; head -c 60M /dev/zero > $d/big; done
    """)
    assert 'share = ["/var/hotlap-data"]' in outcome.out
    assert "wrote to /usr/hotlap-data\n" in outcome.out


def test_a_share_is_suggested_in_a_home_that_lies_among_the_systems_folders(project):
    project.use_sandbox("root")
    outcome = project.run_steps(
        "- run: mkdir -p ~/data; head -c 60M /dev/zero > ~/data/big",
        env={"HOME": "/var/cache/hotlap-home"},
    )
    assert 'share = ["/var/cache/hotlap-home/data"]' in outcome.out
    assert not os.path.exists("/var/cache/hotlap-home")


@uses_docker
def test_sudo_lets_a_plain_user_take_and_remove_what_a_container_wrote(project, docker):
    project.use_sandbox("plain")
    outcome = project.run_steps("""
        - run: |
            docker run --rm -v "$PWD:/w" -v "$(dirname "$TRACE"):/shared" busybox \\
              sh -c 'for d in /w/a /w/b /w/c /shared/d; do mkdir -p $d/in; touch $d/in/file; done'
            sudo chown -R $(id -u):$(id -g) a; touch a/in/new
            sudo rm -rf b c/in/file
            ln -s "$(dirname "$TRACE")/d" link
            sudo rm -rf link/in || find . -type f | sort >> "$TRACE"
    """)
    assert outcome.trace == ["./a/in/file", "./a/in/new"]
    assert (project.shared / "d/in/file").stat().st_uid == 0
    assert "`sudo rm` failed, and ran without privilege" in outcome.out.partition("\n\n")[2]
    assert "hotlap-clean-up" not in docker("images")


def test_a_tool_that_is_installed_under_tmp_works(project, user):
    project.write("../tool/lib/answer", "42\n")
    project.write("../tool/bin/ask", '#!/bin/sh\ncat "$(dirname "$0")/../lib/answer"')
    path = {"PATH": f"{project.scratch}/tool/bin:{project.env['PATH']}"}
    assert project.run_steps('- run: ask >> "$TRACE"', env=path).trace == ["42"]


def test_a_state_folder_that_cannot_hold_an_overlay_still_works(project, elsewhere):
    project.use_sandbox("root")
    layers = "lowerdir=$D/lower,upperdir=$D/upper,workdir=$D/work"
    in_mount_namespace(
        project,
        f"D={elsewhere}; mkdir $D/lower $D/upper $D/work $D/state; mount -t overlay o -o {layers} $D/state",
    )
    outcome = project.run_steps(
        '- run: touch /etc/hotlap-new; echo ran >> "$TRACE"',
        env={"HOTLAP_HOME": f"{elsewhere}/state"},
    )
    assert outcome.trace == ["ran"] and not os.path.exists("/etc/hotlap-new")


@pytest.mark.parametrize(
    "script", ["head -c 40M /dev/zero > big", "head -c 40M /dev/urandom | base64"]
)
def test_a_full_disk_fails_the_job_with_the_cause_and_leaves_nothing(project, elsewhere, script):
    project.use_sandbox("root")
    after = f'"$@" || status=$?; ls {elsewhere}/work {elsewhere}/live > {project.trace_file}; exit $status'
    project.prefix = [
        "unshare",
        "--mount",
        "sh",
        "-c",
        f"mount -t tmpfs -o size=8M tmpfs {elsewhere}; {after}",
        "sh",
    ]
    outcome = project.run_steps(f"- run: {script}", env={"HOTLAP_HOME": str(elsewhere)}, status=1)
    assert "No space left on device" in outcome.text or "the disk is full" in outcome.text
    assert [line for line in outcome.trace if line and not line.endswith((":", ".lock"))] == []


def answer_on_a_terminal(project, answer):
    ours, theirs = pty.openpty()
    os.write(ours, answer)
    command = [*project.prefix, *project.command, "run"]
    done = subprocess.run(
        command,
        cwd=project.root,
        env=project.env,
        stdin=theirs,
        capture_output=True,
        text=True,
        check=False,
    )
    os.close(ours)
    os.close(theirs)
    return done


def test_a_repositorys_shares_need_consent_once(project):
    project.use_sandbox()
    project.write("hotlap.toml", 'share = ["~/data"]')
    assert "needs your consent" in project.run_steps("- run: touch ~/data/file", status=2).err
    assert answer_on_a_terminal(project, b"n\n").returncode == 2
    assert not (project.user_home / "data").exists()
    assert answer_on_a_terminal(project, b"y\n").returncode == 0
    project.run()
    assert (project.user_home / "data/file").exists()
    project.write("hotlap.toml", 'share = ["~/data", "~/.ssh"]\n')
    project.run(status=2)
    project.write("hotlap.toml", 'isolation = "none"')
    assert "not in a repository's" in project.run(status=2).err


def test_where_no_sandbox_can_be_made_hotlap_refuses_or_asks_once(project):
    project.use_sandbox()
    no_more = 'echo 0 > /proc/sys/user/max_mnt_namespaces; exec "$@"'
    project.prefix = ["unshare", "-Ur", "sh", "-c", no_more, "sh"]
    project.workflow(job("- run: echo"))
    assert "use --isolation none" in project.run(status=2).err
    assert "without a sandbox" not in project.run("--isolation", "none").out
    assert "ran without a sandbox" in project.run("--isolation", "auto").out
    assert "Run them anyway" in answer_on_a_terminal(project, b"y\n").stderr
    assert "ran without a sandbox" in project.run().out


def one_after_another(*scripts):
    jobs = (
        f"  j{n}: {{runs-on: self-hosted, needs: [{f'j{n - 1}' * bool(n)}], steps: [{{run: {json.dumps(script)}}}]}}\n"
        for n, script in enumerate(scripts)
    )
    return f"on: push\njobs:\n{''.join(jobs)}"


def test_a_supervisor_takes_nothing_of_one_job_to_the_next(project, user):
    look = 'echo $(readlink /proc/self/ns/pid) $(wc -l < /proc/mounts) $(pgrep -c sleep) $(ls /tmp/left /dev/shm/left) >> "$TRACE"'
    leave = "touch /tmp/left /dev/shm/left; mount -t tmpfs none /mnt || true; setsid sleep 600 &> /dev/null &"
    project.workflow(one_after_another(f"{look}; {leave}", look))
    first, second = project.run().trace
    assert first == second and first.endswith(" 0")


def test_a_plain_users_job_cannot_follow_its_supervisor_out(project):
    project.use_sandbox("plain")
    outcome = project.run_steps("""
        - run: for way in /proc/1/fd/{3..9} /proc/1/ns/mnt /proc/1/mem; do (true < $way) || echo refused; done >> "$TRACE"
    """)
    assert outcome.trace == ["refused"] * 9


@needs("prlimit", "renice")
@pytest.mark.parametrize("change", ["prlimit --nofile=100:100 --pid", "renice -n 15 -p"])
def test_what_a_job_sets_on_its_supervisor_does_not_reach_the_next(project, change):
    project.use_sandbox("root")
    look = 'echo $(ulimit -n) $(nice) >> "$TRACE"'
    project.workflow(one_after_another(f"{look}; {change} $PPID", look))
    first, second = project.run().trace
    assert first == second
