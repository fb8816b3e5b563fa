"""Every numerical test runs once for each reader of the graph. A new reader is one row."""

import numpy as np
import pytest
from tilewalk_engine.backends.cpu.kernel import Kernel
from tilewalk_engine.graph import numpy_reader

from tests.engine.language.models import build

# Each takes the output nodes and {input node: array}, and returns arrays. Walkers are last.
READERS = {
    "numpy": numpy_reader.evaluate,
    "kernel": lambda outputs, given: Kernel(list(given), outputs)(*given.values()),
}


@pytest.fixture(params=READERS)
def read(request):
    return READERS[request.param]


@pytest.fixture
def compute(read):
    """Return the values of expressions, given each parameter's values with walkers last."""

    def run(expressions, parameters, **data):
        arrays = {name: np.asarray(value, float) for name, value in parameters.items()}
        lines = [
            f"param {name}[{array.shape[:-1]}] ~ normal(0, 1)" for name, array in arrays.items()
        ]
        lines += [f"result{i} = {expression}" for i, expression in enumerate(expressions)]
        model = build("\n".join(lines), **data)
        position = np.concatenate([a.reshape(-1, a.shape[-1]) for a in arrays.values()])
        outputs = [model.named[f"result{i}"] for i in range(len(expressions))]
        return read(outputs, {model.position: position})

    return run
