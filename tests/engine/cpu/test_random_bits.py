import ctypes

import numpy as np
import pytest
from llvmlite import ir
from tilewalk_engine.backends.cpu import native
from tilewalk_engine.backends.cpu.code import NOTHING, POINTER, WHOLE, Code
from tilewalk_engine.backends.cpu.random_bits import threefry, to_uniform
from tilewalk_engine.backends.cpu.target import host


def run(emit, words):
    code = Code(ir.Module(), "run", NOTHING, [POINTER], host(), 1)
    memory = code.arguments[0]
    for place, value in enumerate(emit(*(memory.at(n).load(WHOLE) for n in range(len(words))))):
        memory.at(place).store(value)
    code.builder.ret_void()
    library = native.load(str(code.module), ["run"], host(), None)
    array = np.array(words, np.uint64)
    ctypes.CFUNCTYPE(None, ctypes.c_int64)(library.address("run"))(array.ctypes.data)
    return array


# The published answers of Threefry-2x64-20, from its authors' Random123.
@pytest.mark.parametrize(
    ("word", "answer"),
    [
        (0, [0xC2B6E3A8C2C69865, 0x6F81ED42F350084D]),
        (2**64 - 1, [0xE02CB7C4D95D277A, 0xD06633D0893B8B68]),
    ],
)
def test_known_answers(word, answer):
    assert run(lambda a, b, c, d: threefry((a, b), (c, d)), [word] * 4)[:2].tolist() == answer


def test_uniforms_fill_the_mantissa_and_reach_neither_end():
    uniforms = run(lambda *words: map(to_uniform, words), [0, 1 << 12, 2**64 - 1]).view(np.float64)
    assert uniforms.tolist() == [2.0**-53, 3 * 2.0**-53, 1 - 2.0**-53]
