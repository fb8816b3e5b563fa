"""What can go wrong with an accelerator, by whose fault it is."""

from dataclasses import dataclass
from typing import Literal

from tilewalk_engine.common.faults import RunFailure


class Unsuitable(RunFailure):
    """This kind of device cannot run the job correctly. The CPU can, from where the run stands."""

    def __init__(self, code: str, kind: str, reason: str, fix: str = "") -> None:
        self.reason = f"`{kind}` cannot run this job: {reason}."
        advice = f"{fix}, or use" if fix else "Use"
        super().__init__(code, f"{self.reason} {advice} the device `cpu` or `auto`.")


class Inaccurate(Unsuitable):
    """Its numbers are too far from the CPU's, at least where the walkers are now."""


@dataclass
class DeviceTrouble(Exception):
    """The device is at fault, and the job can go on later or elsewhere."""

    code: Literal["missing", "busy", "recoverable", "unrecoverable"]
    message: str

    def __str__(self) -> str:
        return self.message
