"""A machine that runs the real `hotlap runner` for the stand-in, with GitHub's real runner."""

import contextlib
import signal
from pathlib import Path

import psutil

from hotlap.devices.leases.folder import LeaseFolder
from tests.github.stand_in import PERSONAL_TOKEN
from tests.project import children_with, wait_for
from tests.scalesets.run_service import REPOSITORY, installed_runner

ONE_GPU = '[[runners]]\nlabels = ["gpu"]\n'


class Box:
    def __init__(self, project, github):
        self.project, self.github = project, github
        self.url = f"{github.url}/{REPOSITORY}"
        self.runner_dir = installed_runner()
        self.process = None
        self._watchdogs = []
        project.env |= {"HOTLAP_GITHUB_TOKEN": PERSONAL_TOKEN, "NO_PROXY": "127.0.0.1"}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_watchdogs()

    def arguments(self, *more):
        own_copy = ["--runner-dir", self.runner_dir] if self.runner_dir else []
        return ["runner", "--url", self.url, "--name", "box", *own_copy, *more]

    def start(self, *more):
        self.process = self.project.start(*self.arguments(*more))
        self.says("listening for jobs")
        self._watchdogs += children_with("--url", self.process)

    @property
    def output(self):
        return "".join(Path(f"{self.process.output}.{end}").read_text() for end in ("out", "err"))

    def says(self, text, times=1):
        wait_for(lambda: self.output.count(text) >= times or self.process.poll() is not None, 200)
        assert self.output.count(text) >= times, self.output

    def queue(self, script, runs_on="gpu", name="job", **context):
        """Its script can append to $TRACE, and `hold` waits until `release` is called."""
        hold = f"hold() {{ until [ -e {self.project.shared}/go ]; do sleep 0.1; done; }}\n"
        step = {"run": hold + script, "env": {"TRACE": str(self.project.trace_file)}}
        return self.github.queue({"name": name, "runs-on": runs_on, "steps": [step]}, **context)

    def holding(self):
        """A job whose step has begun, and goes on until `release`."""
        before = len(self.project.trace)
        job = self.queue("echo holding >> $TRACE; hold")
        wait_for(lambda: len(self.project.trace) > before, 200)
        return job

    def release(self):
        (self.project.shared / "go").touch()

    def holders(self):
        """Of leases, and of places in the queue."""
        with LeaseFolder(self.project.scratch / "leases").edit() as table:
            return [ticket.holder for ticket in table.tickets]

    def runs(self):
        return self.project.hotlap("runs", "--json").json[::-1]

    def stop(self):
        """As a service is stopped. Nothing may be left, here or on GitHub."""
        self.process.send_signal(signal.SIGTERM)
        outcome = self.project.finish(self.process)
        assert outcome.status == 0, outcome.text
        self.assert_clean()
        return outcome

    def assert_clean(self):
        assert self.github.leftovers() == []
        assert self.holders() == []
        assert [path for path in self.project.home.glob("work/*") if path.is_dir()] == []
        assert self.job_processes() == []

    def job_processes(self):
        marks = ((one, one.info["environ"] or {}) for one in psutil.process_iter(["environ"]))
        home = str(self.project.home)
        return [one for one, env in marks if env.get("HOTLAP_JOB_DIR", "").startswith(home)]

    def kill_watchdogs(self):
        for watchdog in self._watchdogs:
            with contextlib.suppress(psutil.NoSuchProcess):
                watchdog.kill()
