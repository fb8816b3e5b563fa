"""Threefry-2x64 with 20 rounds, a counter-based generator.

Salmon, Moraes, Dror and Shaw (2011), "Parallel random numbers: as easy as 1, 2, 3".
It needs only additions, rotations and exclusive ors, which every vector unit has.
"""

from tilewalk_engine.backends.cpu.code import Value

_ROTATIONS = (16, 42, 12, 31, 16, 32, 24, 21)
_PARITY = 0x1BD11BDAA9FC1A22


def threefry(key: tuple[Value, Value], counter: tuple[Value, Value]) -> tuple[Value, Value]:
    keys = (*key, key[0] ^ key[1] ^ _PARITY)
    first, second = counter[0] + keys[0], counter[1] + keys[1]
    for turn in range(20):
        first = first + second
        second = first.code.intrinsic("fshl", second, second, _ROTATIONS[turn % 8]) ^ first
        if turn % 4 == 3:
            injection = turn // 4 + 1
            first = first + keys[injection % 3]
            second = second + (keys[(injection + 1) % 3] + injection)
    return first, second


def to_uniform(bits: Value) -> Value:
    """The top 52 bits as the middle of one of 2^52 equal parts of (0, 1)."""
    return ((bits >> 12) | (1023 << 52)).from_bits() - (1 - 2.0**-53)
