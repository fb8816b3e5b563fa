"""The unit of work: a lease on a job, and the slice that a device runs under it."""

from dataclasses import dataclass
from typing import Any

from tilewalk_engine.run.report import Report

SEGMENT_FORMAT = 1


@dataclass(frozen=True)
class Segment:
    """An `.npy` file of shape (ensembles, values + 1, draws, walkers).

    In that order, one value of all draws is read without touching the pages of the others.
    """

    name: str
    draws: int
    format: int = SEGMENT_FORMAT


@dataclass(frozen=True)
class Lease:
    token: str
    job_id: str
    amendments: dict[str, Any]
    extension: int
    checkpoint: str | None
    attempt: int
    cancelling: bool
    walkers: int


@dataclass(frozen=True)
class Slice:
    """What a device has done and written under one lease."""

    report: Report
    checkpoint: str
    segment: Segment | None
    cancelled: bool
    timings: dict[str, float]  # beside those in the report
    checkpoint_bytes: int = 0
    segment_bytes: int = 0
    next_device: str | None = None  # the kind that takes the job over
