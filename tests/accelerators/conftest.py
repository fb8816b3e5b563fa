from contextlib import closing
from dataclasses import replace

import pytest
from tilewalk_engine.accelerator.kinds import KINDS
from tilewalk_engine.accelerator.link import Link


@pytest.fixture(scope="session")
def _torch_process():
    with closing(Link(KINDS["torch-cpu"])) as link:
        yield link


@pytest.fixture
def link(_torch_process):
    """The IPU's float32 program on CPU torch."""
    _torch_process.kind = KINDS["torch-cpu"]
    return _torch_process


@pytest.fixture
def exact_link(_torch_process):
    """CUDA's float64 program on CPU torch."""
    _torch_process.kind = replace(KINDS["torch-cpu"], precision="float64")
    return _torch_process
