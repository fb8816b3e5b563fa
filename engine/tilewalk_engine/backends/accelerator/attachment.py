"""A run's hold on its accelerators."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from tilewalk_engine.backends.accelerator.device_state import DeviceState
from tilewalk_engine.backends.accelerator.link import Link, Message
from tilewalk_engine.common.limits import Limits
from tilewalk_engine.common.stopwatch import Stopwatch


@dataclass(frozen=True)
class Attachment:
    link: Link
    device: DeviceState
    limits: Limits
    ensembles: int  # of the whole job
    while_compiling: Callable[[], None]  # called often, and may raise to abandon the wait

    def batch(self, elements: int) -> int:
        """The fewest ensembles that fill the devices, if each has an array of so many `elements`.

        Torch and Poplar order their sums by an array's shape. So a job's batches are all of one
        size, and take turns on one executable, whichever of them a worker is given.
        """
        least = len(self.link.numbers) * math.ceil(self.link.kind.elements / elements)
        sizes = range(least, self.ensembles)
        return next((size for size in sizes if self.ensembles % size == 0), self.ensembles)

    def batches(self, ensembles: int, elements: int) -> list[slice]:
        """They are smaller only in a shard that was cut by a worker with fewer devices."""
        size = math.gcd(ensembles, self.batch(elements))
        return [slice(first, first + size) for first in range(0, ensembles, size)]

    def shares(self, ensembles: int) -> list[slice]:
        """Each device's part of a batch."""
        devices = min(len(self.link.numbers), ensembles)
        edges = [ensembles * number // devices for number in range(devices + 1)]
        return list(map(slice, edges, edges[1:]))

    def install(self, messages: list[Message], watch: Stopwatch) -> None:
        """Give each device its program, and have it compiled and loaded."""
        ask = partial(self.link.ask, waiting=self.while_compiling)
        cached = all(reply["cached"] for reply in ask("prepare", messages))
        if self.device.walkers is None:
            self.device.was_cached &= cached
        with watch.timing("load" if cached else "compile"):
            ask("compile", [{}] * len(messages))
        ask("load", [{}] * len(messages))
