"""The kinds of accelerator."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Kind:
    """The figures for real hardware are cautious guesses: none has been measured."""

    name: str
    precision: Literal["float32", "float64"]
    most_iterations: int  # in one call: steps of ensemble moves, or gradients
    speed: float  # in CPU cores; it sets only the length of a stride
    operation_seconds: float  # for a node of a graph, however small; likewise
    has_loops: bool  # of its own. CUDA's would be written out by `torch.compile`.
    # Independent walkers are added until the model's largest array has so many elements over all.
    elements: int
    most_walkers: int  # beyond, the fewest steps that the checks allow give more ESS than is asked
    compile_seconds: float | None = None  # None keeps `auto` away
    memory: int = 0  # the bytes that `auto` counts on

    @property
    def item_bytes(self) -> int:
        return 4 if self.precision == "float32" else 8

    @property
    def draws_itself(self) -> bool:
        """The engine's random numbers need integers of 64 bits, which come with such floats."""
        return self.precision == "float64"


# In the order in which `auto` prefers them.
KINDS = {
    kind.name: kind
    for kind in [
        Kind(
            "cuda",
            "float64",
            most_iterations=16,
            speed=100,
            operation_seconds=1e-6,
            has_loops=False,
            elements=2**24,
            most_walkers=512,
            compile_seconds=30,
            memory=8 * 2**30,
        ),
        Kind(
            "ipu",
            "float32",
            most_iterations=64,
            speed=100,
            operation_seconds=1e-5,
            has_loops=True,
            elements=2**22,
            most_walkers=512,
            compile_seconds=120,
            memory=450 * 2**20,
        ),
        Kind(
            "torch-cpu",
            "float32",
            most_iterations=1,
            speed=0.05,
            operation_seconds=2e-5,
            has_loops=True,
            elements=2**19,
            most_walkers=128,
        ),
    ]
}
