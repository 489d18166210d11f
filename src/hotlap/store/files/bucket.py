"""An S3-compatible bucket. Its methods block, and retry through a short outage."""

import contextlib
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct

from hotlap.common.errors import HotlapError

_URL_SECONDS = 15 * 60


class BucketError(HotlapError):
    pass


class Bucket(Struct, frozen=True):
    """The credentials are found as by AWS's own tools, and are never stored."""

    bucket: str
    endpoint: str = ""
    region: str = ""
    prefix: str = ""

    def url_to_read(self, name: str) -> str:
        return self._signed("get_object", name)

    def url_to_write(self, name: str, upload: str, part: int) -> str:
        """It is of no use once the upload is complete, so nothing that is stored can be changed."""
        return self._signed("upload_part", name, UploadId=upload, PartNumber=part)

    def begin_upload(self, name: str) -> str:
        with self._client() as client:
            return str(client.create_multipart_upload(**self._at(name))["UploadId"])

    def complete_upload(self, name: str, upload: str, tags: list[str]) -> None:
        parts = [{"PartNumber": number, "ETag": tag} for number, tag in enumerate(tags, 1)]
        with self._client() as client:
            whole = {"UploadId": upload, "MultipartUpload": {"Parts": parts}}
            client.complete_multipart_upload(**self._at(name), **whole)

    def size_of(self, name: str) -> int:
        with self._client() as client:
            return int(client.head_object(**self._at(name))["ContentLength"])

    def upload(self, name: str, file: Path) -> None:
        with self._client() as client:
            client.upload_file(str(file), self.bucket, self.prefix + name)

    def download(self, name: str, file: Path) -> None:
        with self._client() as client:
            client.download_file(self.bucket, self.prefix + name, str(file))

    def delete(self, name: str) -> None:
        """With any upload of it that was not completed."""
        with self._client() as client:
            begun = client.list_multipart_uploads(Bucket=self.bucket, Prefix=self.prefix + name)
            for upload in begun.get("Uploads", ()):
                client.abort_multipart_upload(**self._at(name), UploadId=upload["UploadId"])
            client.delete_object(**self._at(name))

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.prefix + name}

    def _signed(self, method: str, name: str, **more: object) -> str:
        with self._client() as client:
            return str(client.generate_presigned_url(method, self._at(name) | more, _URL_SECONDS))

    @contextlib.contextmanager
    def _client(self) -> Iterator[Any]:
        try:
            from boto3.exceptions import Boto3Error
            from botocore.exceptions import BotoCoreError, ClientError
        except ImportError:
            raise BucketError('a bucket needs the extra "s3": pip install "hotlap[s3]"') from None
        try:
            yield _connect(self.endpoint, self.region)
        except (Boto3Error, BotoCoreError, ClientError) as error:
            if isinstance(error, ClientError) and error.response["Error"]["Code"] == "404":
                raise FileNotFoundError(f"it is gone from the bucket {self.bucket}") from None
            raise BucketError(f"cannot use the bucket {self.bucket}: {error}") from None


@cache
def _connect(endpoint: str, region: str) -> Any:
    import boto3
    from botocore.config import Config

    config = Config(
        signature_version="s3v4",
        s3={"addressing_style": "path" if endpoint else "auto"},
        connect_timeout=3,
        retries={"mode": "standard", "total_max_attempts": 6},
        # Not every compatible server knows AWS's newer checksums, and Hotlap has its own.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    session = boto3.Session(region_name=region or None)
    return session.client("s3", endpoint_url=endpoint or None, config=config)
