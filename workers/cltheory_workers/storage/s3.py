"""Storage in an S3 bucket. Each machine finds its own credentials, as AWS's tools do."""

from __future__ import annotations

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, BinaryIO
from urllib.parse import parse_qsl, unquote, urlsplit

import boto3
from boto3.exceptions import Boto3Error
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from cltheory_workers.storage.base import MARK, Storage, StorageError

if TYPE_CHECKING:
    from types_boto3_s3 import S3Client

_OPTIONS = ("endpoint", "region")
_PATIENT_ATTEMPTS = 8  # About a minute, which outlasts a restart of the server.


class Bucket(Storage):
    def __init__(self, uri: str) -> None:
        parts = urlsplit(uri)
        options = dict(parse_qsl(parts.query, keep_blank_values=True))
        if "@" in parts.netloc + options.get("endpoint", ""):
            raise ValueError("put credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY")
        if not parts.netloc or options.keys() - set(_OPTIONS):
            raise ValueError("write it as s3://BUCKET/PREFIX, with ?endpoint=URL or ?region=NAME")
        self.uri, self._bucket, self._root = uri, parts.netloc, unquote(parts.path).strip("/")
        # Without keys, boto3 would ask the cloud's metadata address for some.
        os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
        with self._translating(""):
            self._client = _connect(options, _PATIENT_ATTEMPTS, seconds=60)
            self._hasty = _connect(options, attempts=1, seconds=5)

    @contextlib.contextmanager
    def create(self, key: str) -> Iterator[BinaryIO]:
        with tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            with self._translating(key):
                self._client.upload_fileobj(file, self._bucket, self._name(key))

    def content(self, key: str) -> bytes:
        with self._translating(key):
            return self._client.get_object(Bucket=self._bucket, Key=self._name(key))["Body"].read()

    @contextlib.contextmanager
    def as_file(self, key: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch, PurePosixPath(key).name)
            with self._translating(key):
                self._client.download_file(self._bucket, self._name(key), str(path))
            yield path

    def names(self, folder: str) -> list[str]:
        prefix = f"{self._name(folder).rstrip('/')}/".lstrip("/")
        found = (name[len(prefix) :].rstrip("/") for name in self._list(prefix, Delimiter="/"))
        return list(filter(None, found))

    def remove(self, key: str) -> None:
        target = self._name(key)
        for name in self._list(target):
            if name == target or name.startswith(f"{target}/"):
                with self._translating(key):
                    self._client.delete_object(Bucket=self._bucket, Key=name)

    def ping(self) -> None:
        with self._translating(""):
            self._hasty.list_objects_v2(Bucket=self._bucket, Prefix=self._name(""), MaxKeys=1)

    def mark(self) -> None:
        self.ping()
        self.save(MARK, b"")

    def _name(self, key: str) -> str:
        return f"{self._root}/{key.rstrip('/')}".lstrip("/")

    def _list(self, prefix: str, **options: str) -> list[str]:
        found: list[str] = []
        paginator = self._client.get_paginator("list_objects_v2")
        with self._translating(""):
            for page in paginator.paginate(Bucket=self._bucket, Prefix=prefix, **options):  # type: ignore[arg-type]
                found += (entry["Key"] for entry in page.get("Contents", ()))
                found += (entry["Prefix"] for entry in page.get("CommonPrefixes", ()))
        return found

    @contextlib.contextmanager
    def _translating(self, key: str) -> Iterator[None]:
        try:
            yield
        except (ClientError, BotoCoreError, Boto3Error) as error:
            answer = error.response.get("Error", {}) if isinstance(error, ClientError) else {}
            if key and answer.get("Code") in ("NoSuchKey", "404"):
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), key) from None
            raise StorageError(f"cannot use {self.uri} ({error})") from error


def _connect(options: dict[str, str], attempts: int, seconds: float) -> S3Client:
    config = Config(
        retries={"mode": "standard", "total_max_attempts": attempts},
        connect_timeout=5,
        read_timeout=seconds,
        # Many servers other than Amazon's lack its newer checksums, and SQL has each file's hash.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    session = boto3.Session(region_name=options.get("region"))
    return session.client("s3", endpoint_url=options.get("endpoint"), config=config)
