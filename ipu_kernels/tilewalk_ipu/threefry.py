"""The engine's random numbers, bit for bit, on a device that has 64-bit integers."""

from __future__ import annotations

import torch
from torch import Tensor

_ROTATIONS = (16, 42, 12, 31, 16, 32, 24, 21)
_PARITY = 0x1BD11BDAA9FC1A22


def _top(word: Tensor, bits: int) -> Tensor:
    """Torch's words are signed, so its shift brings in copies of the sign."""
    return (word >> (64 - bits)) & ((1 << bits) - 1)


def uniforms(seed: Tensor, stream: Tensor, step: Tensor, rows: int, walkers: int) -> Tensor:
    """Of shape (rows, groups, walkers), from keys of shape (groups, 1). `rows` is even."""
    pairs, numbers = (torch.arange(count, device=seed.device) for count in (rows // 2, walkers))
    keys = [seed, stream, seed ^ stream ^ _PARITY]
    x, y = step + seed, ((numbers << 32) | pairs[:, None, None]) + stream
    for group in range(1, 6):
        for bits in _ROTATIONS[:4] if group % 2 else _ROTATIONS[4:]:
            x = x + y
            y = ((y << bits) | _top(y, bits)) ^ x
        x, y = x + keys[group % 3], y + (keys[(group + 1) % 3] + group)
    return (_top(torch.stack([x, y], 1), 52).flatten(0, 1).double() + 0.5) * 2.0**-52
