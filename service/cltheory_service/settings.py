"""Settings, from `CLTHEORY_*` environment variables."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Annotated, NamedTuple, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from cltheory_core.problems import InvalidInput, Problem, rejected_value
from cltheory_workers.allocation import allocation
from cltheory_workers.storage import StorageError, open_storage

_RAY_PORT = 6379
_MAY_HOLD_SECRETS = ("CLTHEORY_STORAGE", "_URL")


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Address:
        parts = re.fullmatch(r"([\w.-]+)(?::([0-9]{1,5}))?", text.strip())
        if not parts or not 0 < (port := int(parts[2] or _RAY_PORT)) < 1 << 16:
            raise ValueError("write the address of Ray's head as HOST:PORT")
        return cls(parts[1], port)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def _web_address(url: str) -> str:
    parts = urlsplit(url := url.strip().rstrip("/"))
    if parts.scheme not in ("http", "https") or not parts.hostname or "@" in parts.netloc:
        raise ValueError("write it as http://HOST:PORT or https://HOST, with no password in it")
    return url


WebAddress = Annotated[str, AfterValidator(_web_address)]
Absolute = Annotated[Path, AfterValidator(lambda path: path.expanduser().resolve())]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="CLTHEORY_", env_ignore_empty=True)

    home: Absolute = Path("~/.cltheory")
    """Where all state is kept that no setting below puts elsewhere."""
    cpus: int | None = Field(None, ge=1)
    """CPUs for the embedded Ray, or for a node that joins. By default, those that Ray finds."""
    gpus: int | None = Field(None, ge=0)
    """Likewise."""
    max_upload_bytes: int = Field(4 << 30, ge=1)
    """Limit on an uploaded data set, as sent, unpacked and decoded."""
    max_active_sweeps: int = Field(8, ge=1)
    """How many may have slots at once. Each needs a driver process."""
    keep_warm: bool = True
    """Whether drivers and workers are forked from idle processes that have done their imports."""
    checkpoint_seconds: float = Field(5, gt=0)
    """Between a pack's checkpoints, or more if saving them would take over 2% of the time."""
    allowed_hosts: str = ""
    """Names, between commas, by which a proxy presents the service."""
    first_token_file: Absolute | None = None
    """Where to leave an admin's token, if the database has never had a token."""

    database_url: SecretStr | None = None
    """PostgreSQL, in place of SQLite in the home."""
    storage: str | None = None
    """A shared folder or an S3 bucket, in place of the home's folder."""
    mlflow_url: WebAddress | None = None
    """An MLflow server, in place of the embedded one."""
    mlflow_socket: Absolute | None = None
    """Or one that listens only on this Unix socket. It is then served as the embedded one is."""
    mlflow_bind: str = "127.0.0.1"
    mlflow_port: int | None = Field(None, ge=0, le=65535)
    """Where either is served. By default the port is 5000, or else a free one."""
    mlflow_public_url: WebAddress | None = None
    """As users' browsers reach it."""
    ray_address: str | None = None
    """The head of a Ray cluster, in place of the embedded one."""
    ray_head: str | None = None
    """Or the address at which the service starts a head of its own, for workers to join."""
    drivers_home: Absolute | None = None
    """The home of `cltheory node drivers`, which then joins Ray in place of the service."""
    ray_token: SecretStr | None = None
    ray_token_file: Absolute | None = None
    ray_public_url: WebAddress | None = None
    """Its dashboard, as users' browsers reach it."""

    @field_validator("database_url")
    @classmethod
    def _postgresql(cls, url: SecretStr | None) -> SecretStr | None:
        from sqlalchemy import exc, make_url

        if url is None:
            return None
        try:
            parsed = make_url(url.get_secret_value().strip())
        except (exc.ArgumentError, ValueError):
            parsed = None
        known = parsed and parsed.get_backend_name() in ("postgres", "postgresql")
        if not (parsed and known) or "@" in (parsed.host or ""):
            raise ValueError("write it as postgresql://USER:PASSWORD@HOST/DATABASE, with %40 for @")
        return SecretStr(parsed.set(drivername="postgresql+psycopg").render_as_string(False))

    @field_validator("storage")
    @classmethod
    def _storage_uri(cls, uri: str | None) -> str | None:
        try:
            return uri and open_storage(uri.strip()).uri
        except StorageError as error:
            raise ValueError(str(error)) from None

    @field_validator("ray_address", "ray_head")
    @classmethod
    def _host_and_port(cls, address: str | None) -> str | None:
        return address and str(Address.parse(address))

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if job := allocation():
            self.cpus = min(job.cpus, self.cpus or job.cpus)
            self.gpus = job.gpus if self.gpus is None else min(job.gpus, self.gpus)
        if self.ray_head:
            if self.drivers_home or self.ray_address not in (None, self.ray_head):
                raise ValueError("it excludes CLTHEORY_RAY_ADDRESS and CLTHEORY_DRIVERS_HOME")
            self.ray_address = self.ray_head
            self.storage = self.storage or str(self.home / "storage")
        return self


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problems = []
        for detail in error.errors():
            name = f"CLTHEORY_{next(iter(detail['loc']), 'ray_head')}".upper()
            if name.endswith(_MAY_HOLD_SECRETS) or not detail["loc"]:
                fix = detail["msg"].removeprefix("Value error, ")
                problems.append(Problem(name, "is not allowed", fix))
            else:
                problems.append(rejected_value(name, detail))
        raise InvalidInput(*problems) from None
