"""Lets a worker put a file in the server's bucket, a part at a time."""

from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Depends, Response

from hotlap.common.errors import HotlapError
from hotlap.common.tasks import in_daemon_thread
from hotlap.fleet.protocol import UploadedObject
from hotlap.fleet.routes.membership import Number, WorkerAuth, reply, worker_router
from hotlap.server.service import Service
from hotlap.store.files import objects
from hotlap.store.files.blobs import Pointer
from hotlap.store.files.bucket import Bucket
from hotlap.store.server.attempts import Attempt


def upload_routes(auth: WorkerAuth, service: Service) -> APIRouter:
    router, database = worker_router("/attempts/{attempt}", body_limit=1 << 10), service.database
    its_own = Depends(auth.attempt)

    @router.post("/uploads")
    async def begin_upload(own: Annotated[Attempt, its_own]) -> Response:
        """Gives the object's name, or nothing if there is no bucket."""
        if not (bucket := service.settings.storage):
            return reply("")
        name = await service.call(objects.add_object, database, bucket, own.id)
        upload = await in_daemon_thread(bucket.begin_upload, name)
        await service.call(objects.set_upload, database, name, upload)
        return reply(name)

    @router.post("/uploads/{name}/{part}")
    async def sign_part(own: Annotated[Attempt, its_own], name: str, part: Number) -> Response:
        if not (upload := await service.call(objects.upload_of, database, name, own.id)):
            raise HotlapError("that upload is complete")
        return reply(await in_daemon_thread(_bucket(service).url_to_write, name, upload, part))

    return router


async def complete_upload(service: Service, own: Attempt, sent: UploadedObject, at: Path) -> Path:
    """Gives a pointer to the object, beside `at`."""
    bucket, database, name = _bucket(service), service.database, sent.name
    if upload := await service.call(objects.upload_of, database, name, own.id):
        await in_daemon_thread(bucket.complete_upload, name, upload, sent.tags)
        await service.call(objects.set_upload, database, name, None)
    pointer = Pointer(bucket, name, await in_daemon_thread(bucket.size_of, name))
    return await in_daemon_thread(pointer.write, at)


def _bucket(service: Service) -> Bucket:
    if not service.settings.storage:
        raise HotlapError("the server no longer has a bucket")
    return service.settings.storage
