"""Given the same random numbers, a step on torch is the CPU kernel's step."""

import pytest

from tests.accelerators.comparing import STEP_CASES, assert_same_steps


@pytest.mark.parametrize("case", STEP_CASES)
def test_in_float64(exact_link, case):
    assert_same_steps(exact_link, 1e-10, **STEP_CASES[case])


@pytest.mark.parametrize("case", STEP_CASES)
def test_in_float32(link, case):
    assert_same_steps(link, 1e-3, **STEP_CASES[case])


def test_many_thinned_steps(exact_link):
    assert_same_steps(exact_link, 1e-7, steps=50, thin=7, **STEP_CASES["tempered mixture"])


@pytest.mark.parametrize("case", ["tempered mixture", "two modes"])
def test_through_poptorch(ipu_link, case):
    """The double also audits each operation of every move, and of the swaps."""
    assert_same_steps(ipu_link, 1e-3, steps=6, **STEP_CASES[case])


@pytest.mark.cuda
@pytest.mark.parametrize("case", STEP_CASES)
def test_on_a_gpu(cuda_link, case):
    assert_same_steps(cuda_link, 1e-9, **STEP_CASES[case])
