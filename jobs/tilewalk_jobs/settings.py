"""The operator's settings, read from the environment."""

import os
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from platformdirs import user_data_path
from pydantic import (
    ByteSize,
    Field,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    field_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict
from tilewalk_engine.common.limits import Limits

from tilewalk_jobs.errors import SetupError

Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Seconds = Positive

_URL_SCHEMES = {
    "broker_url": ("redis://", "rediss://"),
    "database_url": ("sqlite:///", "postgresql://", "postgres://", "postgresql+psycopg://"),
    "store_url": ("file:///", "s3://"),
}


def _usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Settings(BaseSettings, Limits):
    """Each field is set by the environment variable of its name, such as TILEWALK_THREADS."""

    model_config = SettingsConfigDict(
        env_prefix="TILEWALK_", env_ignore_empty=True, env_parse_none_str="none"
    )

    data_dir: Path = Field(default_factory=lambda: user_data_path("tilewalk"))
    broker_url: str | None = None
    database_url: str | None = None
    store_url: str | None = None
    threads: PositiveInt = Field(default_factory=_usable_cores)
    slice_seconds: Seconds = 1.0
    lease_seconds: Seconds = 15.0
    stall_seconds: Seconds = 1800.0  # past its slice, after which a device process counts as hung
    grace_seconds: Seconds = 1.5  # past `max_seconds` or a cancel, after which it is killed
    max_attempts: PositiveInt = 5  # in a row, with no slice committed
    max_body_bytes: PositiveInt = 128 * 2**20
    max_upload_bytes: PositiveInt = 4 * 2**30
    max_dataset_bytes: PositiveInt = 2**30  # once unpacked and read, at 8 bytes a number
    ipu_python: str | None = None
    ipu_model: bool = False
    store_cache_bytes: PositiveInt = 20 * 2**30  # of local copies from S3
    retention_days: Positive | None = None
    orphan_seconds: Seconds = 3600.0  # the age at which a file that no row names is removed
    log_format: Literal["text", "json"] | None = None  # None: text on a terminal
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    # Each user's quotas, unless `tilewalk users quota` sets others.
    user_queued_jobs: NonNegativeInt | None = 10_000
    user_stored_bytes: ByteSize | None = None
    user_device_hours: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None
    user_requests_per_second: Annotated[float, Field(ge=0.001, allow_inf_nan=False)] | None = 500.0
    quota_days: PositiveInt = 30  # over which device hours are counted

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, path: Path) -> Path:
        return path.expanduser().absolute()

    @property
    def default_database(self) -> Path:
        return self.data_dir / "tilewalk.sqlite"

    @property
    def compile_cache(self) -> Path:
        return self.data_dir / "cache"

    @property
    def scratch(self) -> Path:
        """For uploads on their way in. Housekeeping removes what a crash leaves there."""
        return self.data_dir / "scratch"


def parse_quota(name: str, text: str) -> float:
    """Read one user's quota as its default would be read. Raise ValueError if it is bad."""
    shape = TypeAdapter[float](Settings.model_fields[f"user_{name}"].rebuild_annotation())
    try:
        return shape.validate_python(text)
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"]) from None


def _refuse_misspellings() -> None:
    """Ignored, a slip would lift a quota, or start a server on a database with no users.

    Names that are like no setting pass, since the client and orchestrators use the prefix too.
    """
    known = [name.upper() for name in Settings.model_fields]
    for variable in os.environ:
        prefix, _, name = variable.upper().partition("_")
        is_unknown = prefix == "TILEWALK" and name not in known
        if is_unknown and (nearest := get_close_matches(name, known, n=1, cutoff=0.85)):
            raise SetupError(f"{variable} is not a setting. Did you mean TILEWALK_{nearest[0]}?")


def _check_broker_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        _ = parts.port, int(parts.path.strip("/") or 0)
    except ValueError:  # its words may quote the password
        raise SetupError(
            "TILEWALK_BROKER_URL must look like redis://:PASSWORD@HOST:PORT/NUMBER. "
            "Percent-encode any `/`, `?` or `#` in the password."
        ) from None


def load_settings(data_dir: Path | None = None) -> Settings:
    _refuse_misspellings()
    try:
        settings = Settings(data_dir=data_dir) if data_dir else Settings()
    except ValidationError as error:
        lines = (f"TILEWALK_{str(e['loc'][0]).upper()}: {e['msg']}." for e in error.errors())
        raise SetupError("\n".join(lines)) from None
    for name, schemes in _URL_SCHEMES.items():
        if (url := getattr(settings, name)) and not url.startswith(schemes):
            raise SetupError(f"TILEWALK_{name.upper()} must start with {' or '.join(schemes)}.")
    if settings.broker_url:
        _check_broker_url(settings.broker_url)
    return settings
