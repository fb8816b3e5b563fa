import pytest
import torch
from tilewalk_ipu import cuda
from tilewalk_ipu.runner import Trouble
from tilewalk_ipu.session import Session

from tests.ipu_kernels.programs import assert_walks_rightly, load


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")
def test_steps_and_new_data_on_a_gpu(tmp_path):
    session = Session(cuda.CudaRunner(0, tmp_path))
    with torch.no_grad():
        assert not load(session, precision="float64")
        assert_walks_rightly(session, precision="float64")
        assert load(session, precision="float64", mean=3.0)
        assert_walks_rightly(session, mean=3.0, precision="float64")


def test_a_gpu_that_is_not_there():
    with pytest.raises(Trouble, match="CUDA device") as raised:
        cuda.CudaRunner(torch.cuda.device_count(), None)
    assert raised.value.code == "no_hardware"
