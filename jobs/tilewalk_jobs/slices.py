"""The unit of work: a lease on a job, and the slice that a device runs under it."""

import base64
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from tilewalk_engine.common.array_types import Array
from tilewalk_engine.run.division import Offer
from tilewalk_engine.run.report import Report

WHOLE_FORMAT = 1
KEPT_FORMAT = 2  # of a job with `keep`: the kept values alone, or with a `stride`, the sample

# Why a slice was killed: its job's `max_seconds` or cancel, STALL_SECONDS, or to make way.
Overrun = Literal["time", "cancel", "stall", "yield"]


@dataclass(frozen=True)
class Segment:
    """An `.npy` file of shape (ensembles, values + 1, draws, walkers).

    In that order, one value of all draws is read without touching the pages of the others.
    """

    name: str
    draws: int
    format: int = WHOLE_FORMAT
    stride: int = 0  # in the sample, where a segment replaces those of a shorter stride
    size: int = 0  # in bytes, or 0 if it was not recorded


@dataclass(frozen=True)
class Numbers:
    """Of an outside job's batch: its points as rows, or their values."""

    first: int  # the number of its first point
    encoded: str  # float64 in base64, since JSON has no NaN

    @staticmethod
    def of(first: int, array: Array) -> "Numbers":
        return Numbers(first, base64.b64encode(array.astype("<f8").tobytes()).decode())

    @property
    def flat(self) -> Array:
        return np.frombuffer(base64.b64decode(self.encoded), "<f8")


@dataclass(frozen=True)
class Division:
    offer: Offer
    checkpoint: str  # from which the shards set out
    until: int  # the step at which they stop, or 0 once it is closed


@dataclass(frozen=True)
class Shard:
    number: int  # of its row
    first: int  # ensemble
    count: int
    piece: str | None  # its latest


@dataclass(frozen=True)
class Piece:
    """What a device has done and written under a lease on a shard."""

    name: str
    steps: int  # at its end
    load_seconds: float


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
    owner: str
    seconds_left: float | None  # of its `max_seconds`
    values: Numbers | None = None  # that the checkpoint waits for
    division: Division | None = None
    shard: Shard | None = None  # if the lease is on that, and not on the job itself
    pieces: list[list[str]] = field(default_factory=list)  # to merge, for each shard


@dataclass(frozen=True)
class Slice:
    """What a device has done and written under one lease."""

    report: Report  # without its summary
    checkpoint: str
    segments: list[Segment]
    cancelled: bool
    timings: dict[str, float]  # beside those in the report
    checkpoint_bytes: int = 0
    summary: str | None = None  # as JSON, which nobody need parse on its way to the user
    next_device: str | None = None  # the kind that takes the job over
    points: Numbers | None = None  # whose values it needs next
    closing: bool = False  # it has only saved its draws, and its final checks are to follow at once
    offer: Offer | None = None
