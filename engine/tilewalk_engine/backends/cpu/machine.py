"""How one job uses this processor."""

from dataclasses import dataclass
from pathlib import Path

from tilewalk_engine.backends.cpu.target import Target


@dataclass(frozen=True)
class Machine:
    target: Target
    lanes: int  # the walkers in one block
    threads: int
    cache: Path | None  # of compiled code
