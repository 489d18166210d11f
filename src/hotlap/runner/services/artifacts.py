"""The artifact service of upload-artifact v4 and later (Twirp)."""

import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

from hotlap.events import Artifact
from hotlap.runner.services.blobs import Blobs
from hotlap.runner.services.http import HttpError, HttpRequest, HttpResponse, HttpRoute
from hotlap.runner.storage import MAX_RETENTION_DAYS, EventLoopBridge, JobArtifacts
from hotlap.sandbox.inside.tasks.artifact_archives import is_valid_name

_SERVICE = "/twirp/github.actions.results.api.v1.ArtifactService"
_ZIP = "application/zip"


class _Upload(NamedTuple):
    file: Path
    zipped: bool
    days: float


class ArtifactService:
    def __init__(
        self,
        artifacts: JobArtifacts,
        run: int,
        job: int,
        blobs: Blobs,
        bridge: EventLoopBridge,
        step_id: Callable[[], str],
    ) -> None:
        """`step_id` names the step that an upload belongs to."""
        self._step_id = step_id
        self._artifacts = artifacts
        self._ids = {"workflow_run_backend_id": str(run), "workflow_job_run_backend_id": str(job)}
        self._blobs = blobs
        self._bridge = bridge
        self._uploads: dict[str, _Upload] = {}

    def routes(self) -> list[HttpRoute]:
        methods = {
            "CreateArtifact": self._create,
            "FinalizeArtifact": self._finalize,
            "ListArtifacts": self._list,
            "GetSignedArtifactURL": self._sign,
            "DeleteArtifact": self._delete,
        }
        return [HttpRoute("POST", f"{_SERVICE}/{name}", answer) for name, answer in methods.items()]

    def _create(self, request: HttpRequest) -> HttpResponse:
        fields = request.fields()
        name, days = fields["name"], float(MAX_RETENTION_DAYS)
        if not is_valid_name(name):
            raise HttpError(400, f"the artifact name is not valid: {name}")
        if self._bridge.wait(self._artifacts.named(name)):
            raise HttpError(409, "an artifact with this name already exists on the workflow run")
        if expiry := fields.get("expires_at"):
            days = min(days, (datetime.fromisoformat(expiry).timestamp() - time.time()) / 86400)
        file = self._blobs.new_file()
        self._uploads[name] = _Upload(file, fields.get("mime_type", _ZIP) == _ZIP, days)
        return HttpResponse({"ok": True, "signed_upload_url": self._blobs.upload_url(file)})

    def _finalize(self, request: HttpRequest) -> HttpResponse:
        fields = request.fields()
        if (upload := self._uploads.pop(fields["name"], None)) is None:
            raise HttpError(404, "no such artifact has been created")
        self._blobs.complete(upload.file, int(fields.get("size", 0)))
        adding = self._artifacts.add(
            self._step_id(), fields["name"], upload.file, zipped=upload.zipped, days=upload.days
        )
        if (artifact := self._bridge.wait(adding)) is None:
            raise HttpError(409, "an artifact with this name already exists on the workflow run")
        return HttpResponse({"ok": True, "artifact_id": str(artifact.id)})

    def _list(self, request: HttpRequest) -> HttpResponse:
        fields = request.fields()
        listed = [self._describe(one) for one in self._bridge.wait(self._artifacts.all())]
        filters = {"name": fields.get("name_filter"), "database_id": fields.get("id_filter")}
        for key, wanted in filters.items():
            listed = [one for one in listed if wanted is None or one[key] == str(wanted)]
        return HttpResponse({"artifacts": listed})

    def _sign(self, request: HttpRequest) -> HttpResponse:
        artifact, file = self._required(request), self._blobs.new_file()
        self._bridge.wait(self._artifacts.fetch_whole(artifact, file))
        name = self._artifacts.given_name(artifact.name) + (".zip" if artifact.zipped else "")
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}
        headers |= {"Content-Type": _ZIP} if artifact.zipped else {}
        return HttpResponse({"signed_url": self._blobs.download_url(file, headers)})

    def _delete(self, request: HttpRequest) -> HttpResponse:
        artifact = self._required(request)
        self._bridge.wait(self._artifacts.delete(artifact))
        return HttpResponse({"ok": True, "artifact_id": str(artifact.id)})

    def _required(self, request: HttpRequest) -> Artifact:
        if (artifact := self._bridge.wait(self._artifacts.named(request.fields()["name"]))) is None:
            raise HttpError(404, "this run has no such artifact")
        return artifact

    def _describe(self, artifact: Artifact) -> dict[str, Any]:
        return {
            **self._ids,
            "database_id": str(artifact.id),
            "name": self._artifacts.given_name(artifact.name),
            "size": str(artifact.size),
            "created_at": f"{datetime.fromtimestamp(artifact.created, UTC):%Y-%m-%dT%H:%M:%SZ}",
            "digest": f"sha256:{artifact.digest}",
        }
