"""Names every stream of random numbers, so that none depends on how another was used."""

from enum import IntEnum

import numpy as np


class Purpose(IntEnum):
    SEARCH = 0
    START = 1
    WARMUP = 2
    SAMPLING = 3
    RESCUE = 4
    PRIOR = 5
    ARMS = 6
    METRIC = 7
    EVIDENCE = 9
    DRAWS = 16  # a model's own, by `draw`


def stream(purpose: Purpose, number: int) -> int:
    """The second word of a key. `number` is an ensemble or a round; the kernel adds the rung."""
    return purpose << 56 | number << 28


def generator(seed: int, purpose: Purpose, number: int = 0, block: int = 0) -> np.random.Generator:
    """`block` skips ahead, by four uniforms each."""
    key = np.array([seed, stream(purpose, number)], np.uint64)
    return np.random.Generator(np.random.Philox(key=key, counter=block))
