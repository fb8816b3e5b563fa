"""The torch reader behind the NumPy reader's interface, with the graph sent through JSON."""

import json

import numpy as np
import torch
from tilewalk_engine.backends.accelerator.plain import describe
from tilewalk_ipu.control import Control
from tilewalk_ipu.reader import Reader, constant_shapes


def read_with_torch(outputs, given, dtype=torch.float64):
    graph, arrays = describe(outputs, "constant")
    graph = json.loads(json.dumps(graph))
    walkers = next(iter(given.values())).shape[-1]
    groups = 1 if walkers % 2 else 2
    named = {name: arrays[name].reshape(shape) for name, shape in constant_shapes(graph).items()}
    named |= {node.detail: array.reshape(*node.shape, groups, -1) for node, array in given.items()}
    tensors = {name: torch.tensor(np.array(a, float)).to(dtype) for name, a in named.items()}
    return [
        result.expand(*node.shape, groups, walkers // groups).reshape(*node.shape, walkers).numpy()
        for node, result in zip(outputs, Reader(graph, dtype, Control()).run(tensors), strict=True)
    ]
