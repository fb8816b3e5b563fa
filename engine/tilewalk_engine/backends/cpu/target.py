"""The instruction set that code is built for."""

from dataclasses import dataclass
from functools import cache

from llvmlite import binding

# Four independent registers hide the latency of a sum's chain of additions.
_REGISTERS_IN_A_BLOCK = 4


@dataclass(frozen=True)
class Target:
    processor: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def fused(self) -> bool:
        """Whether a multiplication and an addition round once."""
        return self.has("fma") or not binding.get_process_triple().startswith("x86")

    def lanes(self, walkers: int | None = None) -> int:
        """The walkers in one block: a power of two, and no wider than `walkers` need."""
        register = 8 if self.has("avx512f") else 4 if self.has("avx") else 2
        widest = register * _REGISTERS_IN_A_BLOCK
        if walkers is None:
            return widest
        return min(widest, max(register, 1 << (walkers - 1).bit_length()))


@cache
def host() -> Target:
    return Target(binding.get_host_cpu_name(), binding.get_host_cpu_features().flatten())
