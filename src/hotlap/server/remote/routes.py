"""The server's side: takes a working tree's objects and its runs, and tells how they are going."""

import asyncio
import subprocess
from collections.abc import AsyncIterator
from typing import Any

import msgspec
from fastapi import APIRouter, Depends, Request, Response
from msgspec import structs

from hotlap.common.deadlines import DISK_WORK_SECONDS, errors_within
from hotlap.common.errors import HotlapError
from hotlap.common.masking import each_text
from hotlap.common.tasks import in_daemon_thread
from hotlap.planning.plan import RunPlan, RunSource
from hotlap.server.remote.messages import Fix, LogPosition, RunProgress, Submission
from hotlap.server.runs import SENT_SECRETS
from hotlap.server.service import Service
from hotlap.server.web.access import AdminName, BodyLimit, admin, reader
from hotlap.server.web.dependencies import RunId
from hotlap.source.change import is_valid_ref
from hotlap.source.git import GitError, git_environment
from hotlap.source.mirror import Mirror
from hotlap.store.files.folders import using
from hotlap.store.files.layout import mirror_folder
from hotlap.store.files.logs import JobLog
from hotlap.store.files.mirrors import SENT_REFS
from hotlap.store.history import find_run, read_run
from hotlap.store.records import REMOTE_SUFFIX

_BYTES_PER_ANSWER = 4 << 20


def remote_routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/api/v1/remote", tags=["hotlap run --remote"])

    async def mirror_of(identity: str) -> Mirror:
        folder = mirror_folder(service.settings.home, identity + REMOTE_SUFFIX)
        with using(folder):  # That marks it as new, so it outlasts the requests that follow.
            return await in_daemon_thread(Mirror, folder)

    @router.get("/commits", dependencies=[Depends(admin)])
    async def list_commits(identity: str) -> list[str]:
        """The newest that the server has, each with its whole history."""
        query = ("--count=200", "--sort=-committerdate", "--format=%(objectname)", SENT_REFS)
        mirror = await mirror_of(identity)
        return (await in_daemon_thread(mirror.git, "for-each-ref", *query)).split()

    @router.put("/objects", dependencies=[Depends(admin), Depends(BodyLimit(10 << 30))])
    async def take_objects(identity: str, request: Request) -> None:
        """A git pack."""
        await _index(await mirror_of(identity), request.stream())

    @router.post("/runs", dependencies=[Depends(admin), Depends(BodyLimit(64 << 20))])
    async def begin_runs(request: Request) -> list[int]:
        submission: Submission = decoded(await request.body(), Submission)
        source = submission.source
        await in_daemon_thread(_keep, await mirror_of(source.identity), source)
        return await service.call(service.begin_durably, _plans(service, submission))

    @router.post("/runs/{run}/resume", dependencies=[Depends(BodyLimit(64 << 20))])
    async def resume_run(run: RunId, by: AdminName, request: Request) -> int:
        fix: Fix = decoded(await request.body(), Fix)
        plan = await service.call(_fixed_plan, service, run, fix)
        await in_daemon_thread(_keep, await mirror_of(fix.identity), plan.source)
        return await service.call(service.runs.rerun, run, by, failed=True, fixed=plan)

    @router.post("/runs/{run}/progress", dependencies=[Depends(reader)])
    async def tell_progress(run: int, request: Request) -> Response:
        positions = decoded(await request.body(), dict[int, LogPosition])
        progress = await asyncio.to_thread(_progress, service, run, positions)
        return Response(msgspec.msgpack.encode(progress), media_type="application/vnd.msgpack")

    return router


def decoded(body: bytes, kind: Any) -> Any:
    try:
        return msgspec.msgpack.decode(body, type=kind)
    except (msgspec.DecodeError, RecursionError) as error:
        fix = "use the server's version of Hotlap"
        raise HotlapError(f"cannot read this ({error}); {fix}") from None


async def _index(mirror: Mirror, pack: AsyncIterator[bytes]) -> None:
    process = await asyncio.create_subprocess_exec(
        *("git", "--git-dir", mirror.folder, "index-pack", "--stdin"),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=git_environment(),
    )
    assert process.stdin
    try:
        async for chunk in pack:
            process.stdin.write(chunk)
            await asyncio.wait_for(process.stdin.drain(), DISK_WORK_SECONDS)
    except (ConnectionError, TimeoutError):
        pass  # Git has given up and says why, or it hangs.
    finally:
        process.stdin.close()
        complaint = await errors_within(DISK_WORK_SECONDS, process, "git")
    if process.returncode:
        raise HotlapError(f"git refused the objects: {complaint}")


def _keep(mirror: Mirror, source: RunSource) -> None:
    tips = {source.sha, *source.more_refs.values()}
    if not all(map(is_valid_ref, (*source.pushed, *source.more_refs, source.name))):
        raise HotlapError("the run names a ref or a repository that is not valid")
    try:
        if len(mirror.known(tips)) < len(tips):
            raise GitError(mirror.folder, "a commit is missing")
        mirror.git("rev-list", "--objects", "--quiet", *tips, "--not", "--all")
    except GitError as error:
        raise HotlapError(f"the server lacks part of the history: {error.cause}") from None
    mirror.git("update-ref", f"{SENT_REFS}/{source.sha}", source.sha)


def _plans(service: Service, submission: Submission) -> list[RunPlan]:
    source = structs.replace(submission.source, identity=submission.source.identity + REMOTE_SUFFIX)
    sealed = service.vault.seal(msgspec.json.encode(submission.secrets), SENT_SECRETS)
    return [
        RunPlan(
            source=source,
            workflow=workflow,
            contexts=contexts,
            trust="remote",
            selection=submission.selection,
            options=submission.options,
            sealed_secrets=sealed,
            is_cold=submission.is_cold,
        )
        for workflow, contexts in submission.workflows
    ]


def _fixed_plan(service: Service, run: int, fix: Fix) -> RunPlan:
    """Unreviewed code must not go on in a job that has a repository's secrets and caches."""
    plan = service.journal.plan(run) if service.journal.has_plan(run) else None
    if not plan or plan.source.identity != fix.identity + REMOTE_SUFFIX:
        raise HotlapError(f"run {run} is no `run --remote` of this repository, so it takes no fix")
    if plan.github["base_ref"]:
        raise HotlapError(f"run {run} is of a pull request's merge; use `hotlap run --remote`")
    github = each_text(plan.github, lambda text: text.replace(plan.source.sha, fix.sha))
    refs = {name: sha for name, sha in plan.source.more_refs.items() if name != plan.github["ref"]}
    source = structs.replace(plan.source, sha=fix.sha, more_refs=refs)
    fixed = structs.replace(plan, source=source, resumes_at=fix.from_step)
    return fixed.with_contexts(github=github).with_edited(fix.workflow)


def _progress(service: Service, run: int, known: dict[int, LogPosition]) -> RunProgress:
    find_run(service.database, str(run), "")
    service.viewers.note(run)
    record, room = read_run(service.database, run), _BYTES_PER_ANSWER
    waits = [(one.job, one.reason) for one in service.waiting(run)]
    progress = RunProgress(record, {}, {}, [], waits)
    for job in record.jobs:
        if job.started is None:
            continue
        position = known.get(job.number)
        offset = position.offset if position and position.started == job.started else 0
        blocks = progress.output[job.number] = []
        for step, data, end in JobLog(service.database.home, run, job.number).read_from(offset):
            if room <= 0:
                progress.unread.append(job.number)
                break
            blocks.append((step, data))
            offset, room = end, room - len(data)
        progress.positions[job.number] = LogPosition(job.started, offset)
    return progress
