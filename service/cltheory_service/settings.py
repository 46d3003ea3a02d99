"""Settings, from `CLTHEORY_*` environment variables."""

from pathlib import Path

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from cltheory_core.problems import InvalidInput, rejected_value


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="CLTHEORY_", env_ignore_empty=True)

    home: Path = Path("~/.cltheory")
    """Where all state is kept."""
    cpus: int | None = Field(None, ge=1)
    """CPUs for the embedded Ray. By default, those that it finds."""
    gpus: int | None = Field(None, ge=0)
    """GPUs for the embedded Ray. By default, those that it finds."""
    max_upload_bytes: int = Field(4 << 30, ge=1)
    """Limit on an uploaded data set, both as sent and unpacked."""
    max_active_sweeps: int = Field(8, ge=1)
    """How many may have slots at once. Each needs a driver process."""
    checkpoint_seconds: float = Field(5, gt=0)
    """Between a pack's checkpoints, or more if saving them would take over 2% of the time."""
    allowed_hosts: str = ""
    """Names, between commas, by which a proxy presents the service."""

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().resolve()


def read_settings() -> Settings:
    try:
        return Settings()
    except ValidationError as error:
        problems = (rejected_value(f"CLTHEORY_{e['loc'][0]}".upper(), e) for e in error.errors())
        raise InvalidInput(*problems) from None
