"""When a job without `steps` is checked, and when it is given up."""

import math
from dataclasses import dataclass
from typing import Literal

from tilewalk_engine.common import policy

Ending = Literal["converged", "steps", "time", "storage", "hopeless", "cancel"]

_CHECK_GROWTH = 1.5  # the most by which the draws grow between checks
_ALLOWED_OVERRUN_SECONDS = 0.5  # so that a job that is quick to close uses all its time


def next_check(draws: int) -> int:
    """32, 48, 64, 96 and so on."""
    power = 1 << max(draws, policy.LEAST_DRAWS).bit_length() - 1
    return next(check for check in (power, power * 3 // 2, power * 2) if check > draws)


@dataclass
class Stopping:
    """Counts from the start of the job, or from its last extension."""

    seconds_before: float = 0.0
    draws_before: int = 0
    draws_needed: float | None = None  # as projected at the last check
    strikes: int = 0
    stride_seconds: float = 0.0  # of the last stride of sampling
    check_seconds: float = 0.0  # of the last check

    def projected_check(self, draws: int) -> int:
        """The next fixed check, unless the job should converge before it or soon after."""
        fixed, projected = next_check(draws), (self.draws_needed or 0) * policy.CHECK_MARGIN
        return math.ceil(projected) if draws < projected < fixed * policy.NEAR_CHECK else fixed

    def closing_reserve(self, summary_seconds: float, limit: float) -> float:
        """So long before `max_seconds`, one more stride would leave the final checks no time."""
        checking = max(_CHECK_GROWTH * self.check_seconds, summary_seconds)
        needed = self.stride_seconds + checking + summary_seconds - _ALLOWED_OVERRUN_SECONDS
        return min(max(needed, 0), limit / 2)

    def is_hopeless(
        self,
        draws: int,
        draws_per_target: float,
        seconds_per_draw: float,
        used: float,
        limit: float,
    ) -> bool:
        """`draws_per_target` would reach the target ESS if all were independent."""
        assert self.draws_needed is not None
        if draws != next_check(draws - 1):  # projected checks come too close together to count
            return False
        unit = max(draws_per_target, policy.LEAST_DRAWS_TO_GIVE_UP / policy.PATIENCE)
        taken, needed = draws - self.draws_before, self.draws_needed - self.draws_before
        nearly_there = needed < 3 * min(taken, policy.ALLOWANCE * unit)
        too_large = (
            taken > policy.PATIENCE * unit and needed > policy.ALLOWANCE * unit and not nearly_there
        )
        too_slow = (
            used > policy.TIME_PATIENCE * limit
            and needed * seconds_per_draw > policy.TIME_EXCESS * limit
        )
        self.strikes = self.strikes + 1 if too_large or too_slow else 0
        return self.strikes >= policy.STRIKES
