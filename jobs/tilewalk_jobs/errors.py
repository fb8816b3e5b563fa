"""What can go wrong with a job's state or the service's set-up, apart from a bad spec."""

from dataclasses import dataclass


@dataclass
class NotFound(Exception):
    """There is no such thing, or it is another user's. The two must look the same."""

    noun: str  # as the routes spell it: `job` for `/v1/jobs/{job_id}`

    def __str__(self) -> str:
        return f"There is no such {self.noun}. `GET /v1/{self.noun}s` lists those there are."


class Conflict(Exception):
    """The request is sound, but the job's state does not allow it."""


@dataclass
class OverQuota(Exception):
    quota: str
    message: str
    retry_seconds: int | None = None  # if it will soon pass by itself

    def __str__(self) -> str:
        return self.message


class SetupError(Exception):
    """The service cannot do this as it is set up. The message is for the operator."""
