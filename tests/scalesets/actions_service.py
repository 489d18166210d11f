"""A stand-in for GitHub's scale set API, as an Enterprise Server has it.

It was written from what the client `actions/scaleset` sends and expects, and has never been
compared with the real service.
"""

import hashlib
import json
import time
import uuid
from dataclasses import dataclass, field

from tests.github import stand_in
from tests.scalesets.job_message import unsigned_jwt
from tests.scalesets.loopback import Refusal, route
from tests.scalesets.run_service import POLL_SECONDS, RunService

_SETS = "/tenant/_apis/runtime/runnerscalesets"
_AGENTS = "/tenant/_apis/distributedtask/pools/0/agents"
_RUNNERS = r"/api/v3/(?:repos/[^/]+|orgs|enterprises)/[^/]+/actions/runners"


@dataclass(eq=False)
class ScaleSet:
    id: int
    name: str
    group: int
    labels: list
    session: str = ""
    queue_token: str = ""
    capacity: int = 0
    messages: list = field(default_factory=list)
    batch: dict | None = None  # sent, and not yet acknowledged
    offered: set = field(default_factory=set)

    @property
    def json(self):
        labels = [{"type": "System", "name": name} for name in self.labels]
        return {"id": self.id, "name": self.name, "runnerGroupId": self.group, "labels": labels}


class ActionsService(RunService):
    def __init__(self):
        super().__init__()
        self.scale_sets = {}  # by id
        self.groups = {"gpu boxes": 7}
        self.admin_tokens = set()
        self.may_manage_runners = True
        self.keeps_labels = True
        self.offers_jobs_first = False  # Some hosts assign only what has been acquired.
        self.package = b""
        self.checksum = None  # if it is not that of the package
        self.accounts = stand_in.GitHub()  # It knows the App and the tokens.
        self.accounts.server_close()
        self.accounts.route("GET /signed-in")(lambda _: (200, {}))

    def leftovers(self):
        return [*self.scale_sets.values(), *self.runners.values()]

    def expire_tokens(self):
        with self.changed:
            self.admin_tokens.clear()
            self.accounts.tokens.clear()
            for one in self.scale_sets.values():
                one.queue_token = "expired"
            self.changed.notify_all()

    def lose_sessions(self):
        with self.changed:
            for one in self.scale_sets.values():
                one.session, one.messages, one.batch = "", [], None
            self.changed.notify_all()

    # Jobs

    def queued(self, job):
        self._assign()

    def started(self, job):
        self._tell(job.scale_set, "JobStarted", job)

    def complete(self, job, conclusion):
        with self.changed:
            super().complete(job, conclusion)
            if job.scale_set:
                self._tell(job.scale_set, "JobCompleted", job)
            self._assign()

    def _assign(self, acquired=()):
        for job in (one for one in self.jobs if not one.scale_set and not one.conclusion):
            wanted = job.definition["runs-on"]
            labels = {wanted} if isinstance(wanted, str) else set(wanted)
            for one in self.scale_sets.values():
                if not labels <= set(one.labels) or len(self._jobs_of(one)) >= one.capacity:
                    continue
                if not self.offers_jobs_first or job.number in acquired:
                    job.scale_set, job.assigned = one, time.time()
                    self._tell(one, "JobAssigned", job)
                    break
                if job not in one.offered:
                    one.offered.add(job)
                    self._tell(one, "JobAvailable", job)

    def _jobs_of(self, scale_set):
        return [job for job in self.jobs if job.scale_set is scale_set and not job.conclusion]

    def _tell(self, scale_set, kind, job):
        message = {"messageType": kind, "runnerRequestId": job.number, "jobId": job.id}
        message |= {"jobDisplayName": job.name, "result": job.conclusion or None}
        if job.runner:
            message |= {"runnerId": job.runner.id, "runnerName": job.runner.name}
        scale_set.messages.append(message)
        self.changed.notify_all()

    def _statistics(self, scale_set):
        jobs = self._jobs_of(scale_set)
        running = sum(bool(job.runner) for job in jobs)
        return {"totalAssignedJobs": len(jobs), "totalRunningJobs": running}

    # The REST API

    @route(r"\w+ /api/v3(/app/.*|/.*/installation)")
    def _ask_accounts(self, request, path):
        body = json.loads(request.body or "null")
        seen = stand_in.Seen(request.method, path, {}, body, _token(request), time.time())
        return self.accounts.answer(seen)

    def _authorize(self, request):
        seen = stand_in.Seen("GET", "/signed-in", {}, None, _token(request), time.time())
        if (answer := self.accounts.answer(seen))[0] != 200:
            raise Refusal(*answer)
        if not self.may_manage_runners:
            raise Refusal(403, {"message": "Resource not accessible by personal access token"})

    @route(f"POST {_RUNNERS}/registration-token")
    def _registration_token(self, request):
        self._authorize(request)
        return 201, {"token": "registration"}

    @route("POST /api/v3/actions/runner-registration")
    def _admin_token(self, request):
        if request.headers["Authorization"] != "RemoteAuth registration":
            raise Refusal(401)
        assert request.json["runner_event"] == "register"
        self.admin_tokens.add(token := unsigned_jwt())
        return {"url": f"{self.url}/tenant/", "token": token}

    @route(f"GET {_RUNNERS}/downloads")
    def _downloads(self, request):
        self._authorize(request)
        own = {
            "download_url": f"{self.url}/runner.tar.gz",
            "filename": "actions-runner.tar.gz",
            "sha256_checksum": self.checksum or hashlib.sha256(self.package).hexdigest(),
            "temp_download_token": "download",
        }
        systems = (("win", "x64"), ("linux", "x64"), ("linux", "arm64"))
        return [own | {"os": name, "architecture": processor} for name, processor in systems]

    @route("GET /runner.tar.gz")
    def _download(self, request):
        return self.package if _token(request) == "download" else (401, None)

    # Scale sets and their runners

    def _as_admin(self, request, scale_set=None):
        if _token(request) not in self.admin_tokens:
            raise Refusal(401)
        assert request.query["api-version"] == "6.0-preview"
        return scale_set and self._scale_set(scale_set)

    def _scale_set(self, number):
        if int(number) not in self.scale_sets:
            raise _exception(404, "RunnerScaleSetNotFoundException")
        return self.scale_sets[int(number)]

    @route("GET /tenant/_apis/runtime/runnergroups/")
    def _find_group(self, request):
        self._as_admin(request)
        name = request.query["groupName"]
        return _listing([{"id": self.groups[name], "name": name}] if name in self.groups else [])

    @route(f"GET {_SETS}")
    def _find_scale_set(self, request):
        self._as_admin(request)
        wanted = (request.query["name"], int(request.query["runnerGroupId"]))
        sets = self.scale_sets.values()
        return _listing([one.json for one in sets if (one.name, one.group) == wanted])

    @route(rf"(?:POST|PATCH) {_SETS}(?:/(\d+))?")
    def _save_scale_set(self, request, number):
        name, group = request.json["name"], request.json["runnerGroupId"]
        saved = self._as_admin(request, number) or ScaleSet(next(self.numbers), name, group, [])
        labels = [label["name"] for label in request.json["labels"]]
        saved.labels = labels if self.keeps_labels else [name]
        self.scale_sets[saved.id] = saved
        return saved.json

    @route(rf"DELETE {_SETS}/(\d+)")
    def _delete_scale_set(self, request, number):
        self.delete_scale_set(self._as_admin(request, number))
        return 204, None

    def delete_scale_set(self, scale_set):
        with self.changed:
            del self.scale_sets[scale_set.id]
            scale_set.session = ""
            for job in self._jobs_of(scale_set):
                job.scale_set = job.runner and scale_set
            self.changed.notify_all()

    @route(rf"POST {_SETS}/(\d+)/generatejitconfig")
    def _add_runner(self, request, number):
        scale_set, name = self._as_admin(request, number), request.json["name"]
        assert len(name) <= 64
        runner, config = self.register(name, request.json["workFolder"] or "_work", scale_set)
        return {"runner": {"id": runner.id, "name": name}, "encodedJITConfig": config}

    @route(f"GET {_AGENTS}")
    def _find_runner(self, request):
        self._as_admin(request)
        found = (one for one in self.runners.values() if one.name == request.query["agentName"])
        return _listing([{"id": one.id, "name": one.name} for one in found])

    @route(rf"DELETE {_AGENTS}/(\d+)")
    def _remove_runner(self, request, number):
        self._as_admin(request)
        if not (runner := self.runners.get(int(number))):
            raise _exception(404, "AgentNotFoundException")
        if runner.job:
            raise _exception(400, "JobStillRunningException")
        del self.runners[runner.id]
        return 204, None

    # Sessions

    @route(rf"POST {_SETS}/(\d+)/sessions")
    def _create_session(self, request, number):
        scale_set = self._as_admin(request, number)
        if scale_set.session:
            raise _exception(409, "RunnerScaleSetSessionConflictException", "an active session")
        scale_set.session = str(uuid.uuid4())
        return self._grant(scale_set)

    @route(rf"(PATCH|DELETE) {_SETS}/(\d+)/sessions/([\w-]+)")
    def _change_session(self, request, method, number, session):
        scale_set = self._as_admin(request, number)
        if scale_set.session != session:
            raise _exception(404, "RunnerScaleSetSessionNotFoundException")
        if method == "PATCH":
            return self._grant(scale_set)
        scale_set.session, scale_set.capacity = "", 0
        return 204, None

    def _grant(self, scale_set):
        scale_set.queue_token = unsigned_jwt()
        queue = f"{self.url}/queues/{scale_set.id}?sessionId={scale_set.session}"
        return {
            "sessionId": scale_set.session,
            "messageQueueUrl": queue,
            "messageQueueAccessToken": scale_set.queue_token,
            "statistics": self._statistics(scale_set),
        }

    def _in_session(self, request, number):
        scale_set = self._scale_set(number)
        if _token(request) != scale_set.queue_token:
            raise Refusal(401)
        if request.query.get("sessionId", scale_set.session) != scale_set.session:
            raise _exception(400, "RunnerScaleSetSessionExpiredException")
        return scale_set

    @route(r"GET /queues/(\d+)")
    def _next_batch(self, request, number):
        own = self._in_session(request, number)
        own.capacity = int(request.headers["X-ScaleSetMaxCapacity"])
        self._assign()
        self.changed.notify_all()
        state = (own.session, own.queue_token)
        self.changed.wait_for(
            lambda: own.messages or own.batch or (own.session, own.queue_token) != state,
            POLL_SECONDS,
        )
        self._in_session(request, number)
        if own.messages and not own.batch:
            body, own.messages = json.dumps(own.messages), []
            own.batch = {"messageId": next(self.numbers), "body": body}
        if not own.batch:
            return 202, None
        batch = own.batch | {"messageType": "RunnerScaleSetJobMessages"}
        # The service may start an answer with a byte order mark.
        return json.dumps(batch | {"statistics": self._statistics(own)}).encode("utf-8-sig")

    @route(r"DELETE /queues/(\d+)/(\d+)")
    def _acknowledge(self, request, number, message):
        scale_set = self._in_session(request, number)
        if scale_set.batch and scale_set.batch["messageId"] == int(message):
            scale_set.batch = None
        return 204, None

    @route(rf"POST {_SETS}/(\d+)/acquirejobs")
    def _acquire_jobs(self, request, number):
        self._in_session(request, number)
        self._assign(request.json)
        return _listing(request.json)


def _token(request):
    return request.headers.get("Authorization", "").removeprefix("Bearer ")


def _listing(items):
    return {"count": len(items), "value": items}


def _exception(status, name, message="refused"):
    return Refusal(
        status, {"typeName": f"GitHub.Actions.Runtime.WebApi.{name}", "message": message}
    )
