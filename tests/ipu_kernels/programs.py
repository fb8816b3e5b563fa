"""A small program in plain data: a random walk on a normal density, whose mean is a constant."""

import numpy as np

HALF = 4


def node(operation, shape, arguments=(), detail=None):
    return {
        "operation": operation,
        "shape": shape,
        "boolean": False,
        "detail": detail,
        "arguments": list(arguments),
    }


def job(mean=0.0, iterations=4, precision="float32", fall="negative"):
    """The arguments of `Session.prepare`."""
    density = [
        node("input", [1], detail="position"),
        node("constant", [1], detail="mean"),
        node("subtract", [1], [0, 1]),
        node("multiply", [1], [2, 2]),
        node(fall, [1], [3]),
        node("subtract", [1], [1, 1]),
        node("concatenate", [3], [5, 4, 5], 0),
    ]
    move = [
        node("input", [1], detail="position"),
        node("input", [1], detail="uniforms"),
        node("add", [1], [0, 1]),
        node("constant", [], detail="zero"),
    ]
    program = {
        "precision": precision,
        "iterations": iterations,
        "dimensions": 1,
        "ensembles": 1,
        "rungs": 1,
        "half": HALF,
        "density": {"nodes": density, "outputs": [6]},
        "moves": [{"graph": {"nodes": move, "outputs": [2, 3]}, "uniforms": 1}],
        "tuned": {},
    }
    state = np.zeros((4, 1, 2 * HALF))
    state[2] = -(mean**2)
    arrays = {"mean": [mean], "zero": 0, "inverse_temperatures": [1], "state": state}
    return {"program": program, **{k: np.array(v, precision) for k, v in arrays.items()}}


def inputs(steps, seed=0, precision="float32"):
    """The arguments of `Session.walk`."""
    generator = np.random.default_rng(seed)
    return {
        "first_record": 0,
        "gap": 1,
        "choices": np.zeros((steps, 1, 1), precision),
        "uniforms": generator.uniform(-1, 1, (steps, 2, 1, 1, HALF)).astype(precision),
        "partners": np.zeros((steps, 2, 2, HALF), np.int32),
        "thresholds": np.log(generator.random((steps, 2, 2, 1, HALF))).astype(precision),
    }


def expected(walks, mean=0.0):
    """The positions after each step of all `walks`, by Metropolis's rule in NumPy."""
    position, trace = np.zeros(2 * HALF), []
    for walk in walks:
        for jumps, thresholds in zip(walk["uniforms"], walk["thresholds"]):
            proposal = position + jumps.ravel()
            gain = (position - mean) ** 2 - (proposal - mean) ** 2
            position = np.where(thresholds[:, 0].ravel() < gain, proposal, position)
            trace.append(position)
    return np.array(trace)


def load(session, **options):
    """Return whether the program was compiled already."""
    cached = session.prepare(**job(**options))[0]["cached"]
    session.compile()
    session.load()
    return cached


def assert_walks_rightly(session, mean=0.0, precision="float32"):
    """Ten steps and then seven: neither fills whole calls of four."""
    walks = [inputs(10, 1, precision), inputs(7, 2, precision)]
    traces = [session.walk(**walk)[1]["trace"][:, 0, 0] for walk in walks]
    np.testing.assert_allclose(np.concatenate(traces), expected(walks, mean), atol=1e-5)
