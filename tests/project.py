"""A small git repository, and the real `hotlap` command run in it."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import textwrap
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest

from tests.system_python import system_python, without_own_pythons

URL = "https://github.com/example/widgets.git"
HOTLAP = [sys.executable, "-m", "hotlap"]
USERS = ["root", "plain"]
DEVICE_LISTS = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "TPU_VISIBLE_CHIPS")
_SANDBOX_OBSTACLES = {}
_COVERAGE_FILE = os.environ.get("COVERAGE_FILE")  # from `scripts/test --coverage`


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {' and '.join(missing)}")


def mounts_over(folder):
    own = (Path(one).resolve() for one in (__file__, sys.prefix, sys.base_prefix))
    is_hidden = any(one.is_relative_to(folder) for one in own)
    return pytest.mark.skipif(is_hidden, reason=f"needs Hotlap and its Python outside {folder}")


def wait_for(condition, seconds=180):
    """Well over the minute that a server gives a webhook which may be on its way."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)
    return value


def processes_with(marker):
    listed = psutil.process_iter(["cmdline"])
    return [one for one in listed if any(marker in word for word in one.info["cmdline"] or ())]


def children_with(marker, parent, recursive=False):
    """A child may end at any moment, and then has no command line."""
    found = []
    for one in psutil.Process(parent.pid).children(recursive):
        with contextlib.suppress(psutil.NoSuchProcess):
            found += [one] if marker in " ".join(one.cmdline()) else []
    return found


def job(steps, **keys):
    """A workflow with one job. Keys are job keys, with `_` for `-`, and YAML as values."""
    lines = "".join(f"    {key.replace('_', '-')}: {value}\n" for key, value in keys.items())
    body = textwrap.indent(textwrap.dedent(steps), " " * 6)
    return f"on: push\njobs:\n  a:\n    runs-on: self-hosted\n{lines}    steps:\n{body}\n"


@dataclass
class Outcome:
    status: int
    out: str
    err: str
    trace: list

    @property
    def text(self):
        return self.out + self.err

    @property
    def json(self):
        return json.loads(self.out)


class Repository:
    def __init__(self, root, env):
        self.root, self.env = root, env
        root.mkdir(parents=True, exist_ok=True)
        self.git("init", "-qb", "main")

    def git(self, *arguments):
        done = subprocess.run(
            ["git", *arguments],
            cwd=self.root,
            env=self.env,
            capture_output=True,
            text=True,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
        )
        if path.read_bytes().startswith(b"#!"):
            path.chmod(0o755)
        return path

    def workflow(self, text, name="w.yml"):
        return self.write(f".github/workflows/{name}", text)

    def commit(self, message="Change files"):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")


class Project(Repository):
    """Steps report by appending to $TRACE. github.com is a folder of repositories beside it."""

    def __init__(self, scratch):
        self.scratch = scratch.resolve()
        self.home, self.shared = self.scratch / "state", self.scratch / "shared"
        self.github = self.scratch / "github"
        self.shared.mkdir()
        self.trace_file = self.shared / "trace"
        self.trace_file.touch()
        config = self.scratch / "gitconfig"
        config.write_text(
            '[user]\nname = Test\nemail = test@example.com\n[protocol "file"]\nallow = always\n[safe]\ndirectory = *\n'
            f'[url "file://{self.github}/"]\ninsteadOf = https://github.com/\n'
        )
        env = {k: v for k, v in os.environ.items() if not k.startswith(("HOTLAP_", "GIT_CONFIG"))}
        env |= {"HOTLAP_HOME": str(self.home), "HOTLAP_SHARE": str(self.shared)}
        env |= {"HOTLAP_ISOLATION": "auto", "HOTLAP_LEASES": str(self.scratch / "leases")}
        env |= dict.fromkeys(DEVICE_LISTS, "")  # The machine's own accelerators stay out of it.
        env |= {"GIT_CONFIG_GLOBAL": str(config), "XDG_CONFIG_HOME": str(self.scratch / "config")}
        env["NODEJS_ORG_MIRROR"] = (self.scratch / "no-nodejs").as_uri()  # No test downloads one.
        if _COVERAGE_FILE:  # so that Hotlap's commands are measured inside jobs too
            # Not COVERAGE_FILE, beside which a job's own coverage would erase all that is measured.
            env["HOTLAP_PASS_ENV"] = "COVERAGE_PROCESS_CONFIG"
            env["HOTLAP_SHARE"] += f":{Path(_COVERAGE_FILE).parent}"
        super().__init__(self.scratch / "widgets", env)
        self.git("remote", "add", "origin", URL)
        self.command = HOTLAP
        self.prefix = []  # commands that move `hotlap` into a namespace or to another user
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            if _COVERAGE_FILE:  # A killed process would not write what it has measured.
                process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(20)
            process.kill()
            process.wait()

    @property
    def trace(self):
        return self.trace_file.read_text().splitlines()

    def on_github(self, name):
        return Repository(self.github / name, self.env)

    def leave_unmeasured(self):
        """For a test that `--coverage` would disturb, or whose own coverage would erase that."""
        self.env = {k: v for k, v in self.env.items() if not k.startswith("COVERAGE_")}

    def show_devices(self):
        self.env = {k: v for k, v in self.env.items() if "_VISIBLE_" not in k}

    def declare_devices(self, count, more="", model="Tesla V100"):
        """GPU-0 and so on, in the user's settings. `more` is added to those."""
        tables = (
            f'[[devices]]\nid = "GPU-{n}"\nmodel = "{model}"\nmemory = "32GiB"\n'
            for n in range(count)
        )
        self.write("../config/hotlap/hotlap.toml", "".join(tables) + textwrap.dedent(more))
        self.show_devices()

    def use_sandbox(self, user="current"):
        """As "root", or as a "plain" user with the system's Python; else as whoever runs the tests."""
        is_root = os.geteuid() == 0
        if user == "root" and not is_root:
            pytest.skip("needs root")
        self.user_home = self.scratch / "home"
        self.user_home.mkdir()
        self.env |= {"HOTLAP_ISOLATION": "sandbox", "HOME": str(self.user_home)}
        self.env.setdefault("PYENV_ROOT", str(Path.home() / ".pyenv"))
        if user == "plain" and is_root:
            self.command = [system_python() if w == sys.executable else w for w in self.command]
            self.env["PATH"] = without_own_pythons(self.env["PATH"])
            self.prefix += [
                sys.executable,
                Path(__file__).with_name("as_plain_user.py"),
                self.scratch,
            ]
        if obstacle := self._why_no_sandbox(user == "plain" or not is_root):
            pytest.skip(obstacle)

    def _why_no_sandbox(self, is_plain):
        """Asks util-linux, not Hotlap, so that a fault in Hotlap cannot pass for a skip."""
        if is_plain not in _SANDBOX_OBSTACLES:
            namespaces = ["unshare", *["-Ur"] * is_plain, "-mpf", "--mount-proc", "true"]
            tried = subprocess.run(
                [*self.prefix, "env", *namespaces], capture_output=True, text=True, check=False
            )
            _SANDBOX_OBSTACLES[is_plain] = tried.returncode and f"needs namespaces: {tried.stderr}"
        return _SANDBOX_OBSTACLES[is_plain]

    def start(self, *arguments, env=None):
        """Starts `hotlap` in a process group of its own, as a shell would."""
        name = self.scratch / f"output-{len(self._started)}"
        with open(f"{name}.out", "wb") as out, open(f"{name}.err", "wb") as err:
            process = subprocess.Popen(
                [*self.prefix, *self.command, *map(str, arguments)],
                cwd=self.root,
                env=self.env | (env or {}),
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
                start_new_session=True,
            )
        process.output = name
        self._started.append(process)
        return process

    def finish(self, process):
        status = process.wait(timeout=500)
        out, err = (
            Path(f"{process.output}.{end}").read_text(errors="replace") for end in ("out", "err")
        )
        assert status != 3, out + err + Path(err.split()[-1]).read_text()
        assert "Traceback (most recent call last):\n  File" not in err, err
        return Outcome(status, out, err, self.trace)

    def hotlap(self, *arguments, env=None):
        return self.finish(self.start(*arguments, env=env))

    def start_run(self, *arguments, env=None):
        return self.start("run", "--env", f"TRACE={self.trace_file}", *arguments, env=env)

    def run(self, *arguments, env=None, status=0):
        self.trace_file.write_text("")
        outcome = self.finish(self.start_run(*arguments, env=env))
        assert outcome.status == status, outcome.text
        return outcome

    def run_steps(self, steps, *arguments, env=None, status=0, **keys):
        self.workflow(job(steps, **keys))
        return self.run(*arguments, env=env, status=status)

    def last_run(self):
        return self.hotlap("show", "last", "--json").json
