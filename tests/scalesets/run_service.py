"""A stand-in for what GitHub's real runner talks to: the broker, and the run and results services.

It was written from the runner's source, and has never been compared with the real services.
"""

import base64
import itertools
import json
import os
import shutil
import time
import uuid
from dataclasses import dataclass, field
from pathlib import Path

from tests.scalesets.job_message import job_message, unsigned_jwt
from tests.scalesets.loopback import LoopbackServer, Refusal, route

REPOSITORY = "example/widgets"
POLL_SECONDS = 5  # GitHub's long polls last about 50.


def installed_runner():
    """The folder of conda-forge's actions-runner, if its command is on PATH."""
    command = shutil.which("actions-runner")
    return command and Path(os.path.realpath(command)).parents[1] / "lib/actions-runner"


@dataclass(eq=False)
class Job:
    """`definition` is as in a workflow, with no matrix."""

    definition: dict
    github: dict
    number: int
    key: str = "job"
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    scale_set: object = None
    runner: object = None
    assigned: float = 0
    began: float = 0
    ended: float = 0
    conclusion: str = ""
    log: str = ""

    @property
    def name(self):
        return self.definition.get("name", self.key)


@dataclass(eq=False)
class Runner:
    id: int
    name: str
    scale_set: object = None
    job: Job | None = None
    is_listening: bool = False
    messages: list = field(default_factory=list)


class RunService(LoopbackServer):
    def __init__(self):
        super().__init__()
        self.jobs = []
        self.runners = {}  # those that are registered, by id
        self.actions = {}  # their tarballs, by owner/repo
        self.gives_jobs = True
        self.numbers = itertools.count(1)

    def queue(self, definition, event_name="push", ref="refs/heads/main", event=None, **github):
        """The other arguments go into its `github` context."""
        with self.changed:
            number = next(self.numbers)
            repository = {"full_name": REPOSITORY, "default_branch": "main"}
            usual = {
                "repository": REPOSITORY,
                "repository_owner": REPOSITORY.split("/")[0],
                "server_url": self.url,
                "sha": "1" * 40,
                "run_id": str(1000 + number),
                "run_number": str(number),
                "run_attempt": "1",
                "workflow": "CI",
                "workflow_ref": f"{REPOSITORY}/.github/workflows/ci.yml@{ref}",
                "event": {"repository": repository} | (event or {}),
            }
            context = usual | {"event_name": event_name, "ref": ref} | github
            self.jobs.append(job := Job(definition, context, number))
            self.queued(job)
            self.changed.notify_all()
        return job

    def finished(self, *jobs):
        """Waits for them, and asserts that they passed."""
        self.wait(lambda: all(job.conclusion for job in jobs), 550)
        for job in jobs:
            assert job.conclusion == "succeeded", job.log

    def register(self, name, work_folder="_work", scale_set=None):
        """A new runner, and its just-in-time configuration."""
        runner = Runner(next(self.numbers), name, scale_set)
        self.runners[runner.id] = runner
        broker = f"{self.url}/broker/{runner.id}/"
        settings = {"AgentId": runner.id, "AgentName": name, "PoolId": 1, "WorkFolder": work_folder}
        settings |= {"ServerUrl": broker, "ServerUrlV2": broker, "GitHubUrl": self.url}
        settings |= {"UseV2Flow": True, "Ephemeral": True, "DisableUpdate": True}
        credentials = {"Scheme": "OAuthAccessToken", "Data": {"token": unsigned_jwt()}}
        return runner, _encoded(
            {".runner": _encoded(settings), ".credentials": _encoded(credentials)}
        )

    def cancel(self, job):
        """Asks its runner to, as the button on GitHub does."""
        with self.changed:
            body = {"JobId": job.id, "Timeout": "00:05:00"}
            job.runner.messages.append(self._message("JobCancellation", body))
            self.changed.notify_all()

    # What happens to a job. A subclass adds its messages.

    def queued(self, job):
        pass

    def started(self, job):
        pass

    def complete(self, job, conclusion):
        with self.changed:
            job.conclusion, job.ended = conclusion, time.time()
            if job.runner:
                self.runners.pop(job.runner.id, None)
            self.changed.notify_all()

    # The broker

    @route(r"POST /broker/(\d+)/session")
    def _open_session(self, request, number):
        return {"sessionId": str(uuid.uuid4())}

    @route(r"DELETE /broker/(\d+)/session")
    def _close_session(self, request, number):
        return {}

    @route(r"GET /broker/(\d+)/message")
    def _next_message(self, request, number):
        if not (runner := self.runners.get(int(number))):
            self.changed.wait_for(lambda: False, POLL_SECONDS)  # One that is done leaves meanwhile.
            error = {"source": "actions-broker-listener", "errorKind": "RunnerNotFound"}
            raise Refusal(404, error | {"errorMessage": "Runner not found"})
        runner.is_listening = True
        self.changed.notify_all()

        def has_news():  # A runner abandons its poll when it becomes busy.
            is_current = (request.query["status"] == "Busy") == bool(runner.job)
            return is_current and (runner.messages or self._job_for(runner))

        if not self.changed.wait_for(has_news, POLL_SECONDS):
            return 202, None
        if runner.messages:
            return runner.messages.pop(0)
        runner.job = job = self._job_for(runner)
        job.runner = runner
        self.started(job)
        reference = {"runner_request_id": job.id, "run_service_url": self.url}
        return self._message("RunnerJobRequest", reference)

    def _job_for(self, runner):
        if runner.job or runner.id not in self.runners or not self.gives_jobs:
            return None
        waiting = (job for job in self.jobs if not job.runner and not job.conclusion)
        return next((job for job in waiting if job.scale_set is runner.scale_set), None)

    def _message(self, kind, body):
        return {"messageId": next(self.numbers), "messageType": kind, "body": json.dumps(body)}

    # The run service

    @route("POST /acquirejob")
    def _acquire_job(self, request):
        job = self._job(request.json["jobMessageId"])
        job.began = time.time()
        return job_message(job, self.url)

    @route("POST /renewjob")
    def _renew_job(self, request):
        return {"lockedUntil": time.strftime("%FT%TZ", time.gmtime(time.time() + 600))}

    @route("POST /completejob")
    def _complete_job(self, request):
        if not (job := self._job(request.json["jobId"])).conclusion:
            self.complete(job, request.json["conclusion"])
        return {}

    def _job(self, job_id):
        return next(job for job in self.jobs if job.id == job_id)

    # Logs and actions

    @route(r"POST /twirp/[\w.]+/(\w+)")
    def _results(self, request, method):
        job = request.json.get("workflow_job_run_backend_id")
        place = f"{self.url}/logs/{job if method == 'GetJobLogsSignedBlobURL' else 'others'}"
        return {"ok": True, "logs_url": place, "summary_url": place, "soft_size_limit": 1 << 30}

    @route(r"PUT /logs/([\w-]+)")
    def _add_log(self, request, job_id):
        if job_id != "others":
            self._job(job_id).log += request.body.decode(errors="replace")
        return 201, None

    @route(r"POST /actions/build/.*/runnerresolve/actions")
    def _resolve_actions(self, request):
        def found(name, version):
            names = {"name": name, "resolved_name": name, "version": version}
            return names | {"resolved_sha": "2" * 40, "tar_url": f"{self.url}/tarballs/{name}"}

        wanted = ((one["action"], one["version"]) for one in request.json["actions"])
        return {"actions": {"@".join(one): found(*one) for one in wanted}}

    @route(r"GET /tarballs/(.+)")
    def _tarball(self, request, name):
        return self.actions[name]


def _encoded(value):
    return base64.b64encode(json.dumps(value).encode()).decode()
