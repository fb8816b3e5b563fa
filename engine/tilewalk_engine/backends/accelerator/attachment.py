"""A run's hold on its accelerators."""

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
    while_compiling: Callable[[], None]  # called often, and may raise to abandon the wait

    def shares(self, ensembles: int) -> list[slice]:
        """Each device's ensembles."""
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
