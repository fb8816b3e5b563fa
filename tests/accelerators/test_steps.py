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
