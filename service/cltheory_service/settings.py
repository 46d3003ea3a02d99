"""Settings, from `CLTHEORY_*` environment variables."""

from pathlib import Path

from pydantic import Field, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict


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

    @field_validator("home")
    @classmethod
    def _absolute(cls, home: Path) -> Path:
        return home.expanduser().resolve()
