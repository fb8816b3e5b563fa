from contextlib import closing
from dataclasses import replace

import pytest
import torch
from tilewalk_engine.backends.accelerator.kinds import KINDS
from tilewalk_engine.backends.accelerator.link import Link

from tests.accelerators.pythons import KERNEL_PYTHON, SDK_PYTHON, SIMULATED, double_environment


@pytest.fixture(scope="session")
def _torch_process():
    with closing(Link(KINDS["torch-cpu"], python=KERNEL_PYTHON)) as link:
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


@pytest.fixture(scope="session")
def cuda_link():
    with closing(Link(KINDS["cuda"])) as link:
        if not torch.cuda.is_available():
            pytest.skip("torch finds no CUDA device")
        yield link


@pytest.fixture(scope="session")
def double_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("double")


@pytest.fixture(scope="session", params=["double", pytest.param("sdk", marks=pytest.mark.ipu)])
def ipu_link(request, double_folder):
    """Through PopTorch: two IPUs of the strict double, or one of the real SDK."""
    kind = replace(KINDS["ipu"], most_iterations=4)
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "double":
            for name, value in double_environment(double_folder).items():
                patch.setenv(name, value)
            link = Link(kind, (0, 1), python=KERNEL_PYTHON, cache=double_folder / "cache")
        elif SDK_PYTHON:
            link = Link(kind, python=SDK_PYTHON, simulated=SIMULATED)
        else:
            pytest.skip("TILEWALK_IPU_PYTHON does not name a Python with the Poplar SDK")
        link.start()
    with closing(link):
        yield link


@pytest.fixture
def double(tmp_path, monkeypatch):
    """Processes that start from now on find the double, whose folder is returned."""
    for name, value in double_environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    return tmp_path
